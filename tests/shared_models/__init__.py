"""The models and helpers that several test files use."""
