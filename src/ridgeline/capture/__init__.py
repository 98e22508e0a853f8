"""Captures a run as a tree of events, and picks out the ops to cost."""
