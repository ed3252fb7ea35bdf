"""Pure statistical functions on NumPy arrays."""
