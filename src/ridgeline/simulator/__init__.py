"""A tiled accelerator: an event simulator and a closed-form model of one pipeline."""
