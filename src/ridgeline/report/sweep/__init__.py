"""An accelerator sweep."""
