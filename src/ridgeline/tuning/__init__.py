"""Tries the fixes that a profile suggests, and keeps those that work."""
