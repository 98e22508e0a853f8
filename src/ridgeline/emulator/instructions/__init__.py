"""What each PTX instruction does. Importing a module registers its decoders."""

from ridgeline.emulator.instructions import (
    accesses,
    arithmetic,
    atomics,
    barriers,
    bitwise,
    comparisons,
    control,
    conversions,
    matrices,
    packed,
    printing,
    warps,
)

__all__ = [
    "accesses",
    "arithmetic",
    "atomics",
    "barriers",
    "bitwise",
    "comparisons",
    "control",
    "conversions",
    "matrices",
    "packed",
    "printing",
    "warps",
]
