"""Turns what the user names on the command line into a function to call."""
