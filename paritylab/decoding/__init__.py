"""Compare two decoders step by step, with their KV caches."""
