"""A folder for each op: its rungs in C, its reference in torch, and the function that runs its top rung."""
