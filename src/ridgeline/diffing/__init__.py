"""Compares two profiles, and tells a change in the workload from a change in the machine."""
