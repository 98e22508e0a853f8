"""The records that every other package speaks in."""

from ridgeline.records.hardware import LEVELS, Hardware, MatmulRate, SweepPoint
from ridgeline.records.ops import Allocation, Arg, Kernel, Op, Tensor
from ridgeline.records.profile import BETWEEN_OPS, Bound, Finding, Layer, Phase, Profile, Row
from ridgeline.records.samples import Samples
from ridgeline.records.work import Work

__all__ = [
    "BETWEEN_OPS",
    "LEVELS",
    "Allocation",
    "Arg",
    "Bound",
    "Finding",
    "Hardware",
    "Kernel",
    "Layer",
    "MatmulRate",
    "Op",
    "Phase",
    "Profile",
    "Row",
    "Samples",
    "SweepPoint",
    "Tensor",
    "Work",
]
