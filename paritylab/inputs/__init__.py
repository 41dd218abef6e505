"""What the two sides are fed."""
