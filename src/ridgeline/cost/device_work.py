"""Which row a GPU's kernel, copy or fill belongs in, whether it was seen live or in a trace."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ridgeline.cost import Cost
from ridgeline.cost.calls import COMPILED_KERNELS, Call
from ridgeline.records import BETWEEN_OPS, Kernel, Op
from ridgeline.records.profile import DIRECT, REPLAYED, TRANSFER

TF32_KERNEL = re.compile(r"[tx]f32|s1688|s16816|tensorop|fmha_cutlass|_S_MX_", re.IGNORECASE)
LEAVES_THE_DEVICE = ("Memcpy HtoD", "Memcpy DtoH", "Memcpy PtoP")


def on_tensor_cores(call: Call, kernels: Iterable[str]) -> Call:
    """An fp32 contraction is scored as tf32 only where a kernel's name shows that it ran so."""
    if call.cost and call.cost.matmul_flops and call.cost.dtype == "fp32" and any(map(TF32_KERNEL.search, kernels)):
        return replace(call, cost=replace(call.cost, dtype="tf32"))
    return call


def _by_name(call: Call, kernel: Kernel) -> Call:
    op = Op(kernel.name, kernel.start_s, kernel.start_s + kernel.time_s, None, kernels=[kernel])
    return Call(kernel.name, call.module, call.phase, REPLAYED if kernel.replayed else DIRECT, None, op, whole=[op])


def launching(calls: Sequence[Call]) -> Iterator[tuple[Call, list[Kernel]]]:
    """The calls that gave the device work, as it ran them. A kernel that no op launched is a call of its own."""
    for call in calls:
        if not (kernels := call.kernels()):
            continue
        if call.name in (BETWEEN_OPS, COMPILED_KERNELS):
            yield from ((_by_name(call, kernel), [kernel]) for kernel in kernels)
        elif call.cost and call.family == "copy" and any(k.name.startswith(LEAVES_THE_DEVICE) for k in kernels):
            # A copy that also converts may send either dtype.
            sent = min(sum(t.nbytes for t in side) for side in (call.cost.reads, call.cost.writes))
            yield replace(call, family=TRANSFER, cost=Cost(bytes=sent)), kernels
        else:
            yield on_tensor_cores(call, (kernel.name for kernel in kernels)), kernels
