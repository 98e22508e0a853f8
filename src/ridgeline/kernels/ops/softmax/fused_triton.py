"""Rung "Triton": a program for each row. One that fits in registers is read once, and a longer one twice, online."""

import triton
import triton.language as tl

from ridgeline.kernels.gpu.tritons import Plan

MAX_BLOCK = 8192


@triton.jit  # type: ignore[untyped-decorator]
def kernel(y: tl.tensor, x: tl.tensor, C: tl.int64, BLOCK: tl.constexpr, FITS: tl.constexpr) -> None:
    x, y, lanes = x + tl.program_id(0) * C, y + tl.program_id(0) * C, tl.arange(0, BLOCK)
    row = tl.load(x + lanes, lanes < C, other=float("-inf"))
    peak = tl.maximum(tl.max(row), -3e38)  # finite, in case the row starts with a block of -inf
    powers = tl.exp(row - peak)
    total = tl.sum(powers)
    if FITS:
        tl.store(y + lanes, powers / total, lanes < C)
    else:
        for first in range(BLOCK, C, BLOCK):
            row = tl.load(x + first + lanes, first + lanes < C, other=float("-inf"))
            higher = tl.maximum(peak, tl.max(row))
            total = total * tl.exp(peak - higher) + tl.sum(tl.exp(row - higher))
            peak = higher
        for first in range(0, C, BLOCK):
            inside = first + lanes < C
            tl.store(y + first + lanes, tl.exp(tl.load(x + first + lanes, inside) - peak) / total, inside)


def plan(R: int, C: int) -> Plan:
    block = min(triton.next_power_of_2(C), MAX_BLOCK)
    constants = {"BLOCK": block, "FITS": block >= C}
    return Plan(programs=R, warps=min(16, max(1, block // 256)), sizes={"C": C}, constants=constants)
