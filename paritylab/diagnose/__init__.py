"""Name the cause of a difference, and prove it."""
