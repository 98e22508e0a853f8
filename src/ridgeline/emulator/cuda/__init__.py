"""From a CUDA file, as a tutorial writes it, to one kernel's PTX."""
