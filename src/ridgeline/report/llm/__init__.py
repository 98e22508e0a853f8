"""Measured engines."""
