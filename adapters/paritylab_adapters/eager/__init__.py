"""What the adapters of hookless, NumPy-like frameworks share. Flax and MLX are built on it."""
