"""Which row a GPU's kernel, copy or fill belongs in, whether it was seen live or in a trace."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ridgeline.cost import Cost
from ridgeline.cost.calls import COMPILED_KERNELS, Call
from ridgeline.records import BETWEEN_OPS, Kernel, Op
from ridgeline.records.profile import DIRECT, REPLAYED, TRANSFER

TF32_KERNEL = re.compile(r"[tx]f32|s1688|s16816|tensorop|fmha_cutlass|_S_MX_", re.IGNORECASE)
SCOPES = (BETWEEN_OPS, COMPILED_KERNELS)  # their kernels were launched by no op, and go by their own names
LEAVES_THE_DEVICE = re.compile(r"Memcpy.*(?:HtoD|DtoH|HtoH|PtoP)")  # and so is bound by a link, not by its memory


def named_call(name: str, family: str | None, cost: Cost | None = None, kernels: Sequence[Kernel] = ()) -> Call:
    """Work that no op stands behind."""
    op = Op(name, 0.0, 0.0, None, kernels=kernels)
    return Call(name, None, "forward", family, cost, op, own=[op])


def as_launched(call: Call) -> Call:
    """What only its kernels' names show: that a copy left the device, or that an fp32 contraction ran as tf32."""
    cost, names = call.cost, [kernel.name for kernel in call.kernels()]
    if cost and call.family == "copy" and any(map(LEAVES_THE_DEVICE.match, names)):
        # A copy that also converts may send either dtype.
        sent = min(sum(t.nbytes for t in side) for side in (cost.reads, cost.writes))
        return replace(call, family=TRANSFER, cost=Cost(bytes=sent))
    if cost and cost.matmul_flops and cost.dtype == "fp32" and any(map(TF32_KERNEL.search, names)):
        return replace(call, cost=replace(cost, dtype="tf32"))
    return call


def launching(calls: Sequence[Call]) -> Iterator[Call]:
    """The calls that gave the device work, as it ran them. A kernel that no op launched is a call of its own."""
    for call in calls:
        if call.name in SCOPES:
            for kernel in call.kernels():
                named = named_call(kernel.name, REPLAYED if kernel.replayed else DIRECT, kernels=[kernel])
                yield replace(named, module=call.module, phase=call.phase, site=call.site)
        elif call.kernels():
            yield as_launched(call)
