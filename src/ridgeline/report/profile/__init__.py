"""A profile."""
