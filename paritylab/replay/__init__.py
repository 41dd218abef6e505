"""Run a step again with the reference ops, or a side again with other values."""
