"""Assertions for tests, and what stands behind the pytest plugin."""
