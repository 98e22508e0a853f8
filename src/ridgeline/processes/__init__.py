"""Runs other people's code in a process of its own, which never outlives the command."""
