"""Decide whether a difference is more than rounding."""
