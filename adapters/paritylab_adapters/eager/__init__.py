"""What the adapters of eager frameworks share. Flax and MLX are built on it."""
