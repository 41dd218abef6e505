"""The result of a diff, and the renderers that print it."""
