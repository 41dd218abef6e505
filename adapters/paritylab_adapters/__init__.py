"""One package for each framework, and the built-in models that they all build."""
