"""Measures real inference engines on this machine, and sets each against its bound and our forecast."""
