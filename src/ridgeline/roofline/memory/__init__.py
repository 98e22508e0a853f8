"""What a step holds in memory, what it adds from one step to the next, and what it keeps for nothing."""
