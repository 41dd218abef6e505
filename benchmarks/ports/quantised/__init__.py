"""Quantised ports, made by each runtime's own quantiser, with and without a planted bug."""
