"""Root-mean-square normalisation over the last axis, for `accelerate`."""

from ridgeline.cost.rules import normalisation, own

own.per_element("norm", "ridgeline::rmsnorm", flops=normalisation.RMS_FLOPS)
