"""A routing policy."""
