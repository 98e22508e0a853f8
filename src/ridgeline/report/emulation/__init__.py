"""An emulated launch."""
