"""Decide whether a difference is more than rounding, or is undone by a later layer."""
