"""A diff."""
