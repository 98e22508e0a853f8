"""A ladder."""
