"""The lab's results."""
