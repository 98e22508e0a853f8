"""A forecast."""
