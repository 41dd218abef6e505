"""Pair the layers of two traces."""
