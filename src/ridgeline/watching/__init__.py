"""Runs a script as `python` would, finds its steps, and sends what it sees of them to another process."""
