"""Rotary position embedding, for `accelerate`."""

from ridgeline.cost.rules import own

own.per_element("pointwise", "ridgeline::rotary", flops=3)
