"""The two things being compared: loading them, feeding them and running them."""
