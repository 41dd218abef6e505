"""Mistakes inside an attention: its scale, masks, rotations and heads."""
