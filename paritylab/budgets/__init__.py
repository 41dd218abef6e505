"""How far apart two values may be: budgets, padding masks and the user's tolerances."""
