"""Sets each op against the hardware's limits."""
