"""Turns exported profiler traces into a Profile."""
