"""Which GPUs, how many and at what cost: searches layouts for serving and for training a model."""
