"""Explain a difference by putting one side's values into the other until the two agree."""
