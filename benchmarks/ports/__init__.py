"""Published implementations against their references. Run it with `python -m benchmarks.ports`."""
