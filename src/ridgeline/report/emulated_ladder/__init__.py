"""An emulated GPU ladder."""
