"""A step's time on a CUDA device: a call's time is its kernels', and the time between ops is whatever they leave."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ridgeline import units
from ridgeline.cost.calls import Call
from ridgeline.cost.device_work import launching
from ridgeline.records import BETWEEN_OPS, Kernel, Op
from ridgeline.roofline.attribution import TimedStep
from ridgeline.roofline.evidence import WORTH_SAYING


def _all_kernels(calls: Sequence[Call]) -> list[Kernel]:
    return [kernel for call in calls for kernel in call.kernels()]


def shares_s(kernels: Sequence[Kernel] | Sequence[Op]) -> list[float]:
    """Each kernel's part of the device's busy time. Those that run at once share that stretch equally."""
    starts = np.array([kernel.start_s for kernel in kernels])
    ends = starts + [kernel.time_s for kernel in kernels]
    edges = np.unique([starts, ends])
    running = np.searchsorted(np.sort(starts), edges, "right") - np.searchsorted(np.sort(ends), edges, "right")
    earned = np.concatenate([[0.0], np.cumsum(np.diff(edges) / running[:-1].clip(1))])
    return list((earned[np.searchsorted(edges, ends)] - earned[np.searchsorted(edges, starts)]).tolist())


def timed_step(calls: Sequence[Call], wall_s: float, nearby_wall_s: float) -> TimedStep:
    """`nearby_wall_s` is that of the plain calls just before this step, so that the host's noise is in the samples."""
    launched = list(launching(calls))
    shares = iter(shares_s(_all_kernels(launched)))
    times_s = [sum(next(shares) for _ in call.kernels()) for call in launched]
    gap = next(call for call in calls if call.name == BETWEEN_OPS)
    return TimedStep(
        [*launched, replace(gap, own=[])],
        [*times_s, max(0.0, wall_s - sum(times_s))],
        [*times_s, max(0.0, nearby_wall_s - sum(times_s))],
    )


def kernel_s(steps: Sequence[Sequence[Call]]) -> float:
    """As in a trace: every kernel's whole time, and no copies or fills."""
    return statistics.median(
        sum(kernel.time_s for kernel in _all_kernels(calls) if not kernel.name.startswith(("Memcpy", "Memset")))
        for calls in steps
    )


def caveats(calls: Sequence[Call], wall_s: float) -> Iterator[str]:
    kernels = _all_kernels(calls)
    overlap_s = sum(kernel.time_s for kernel in kernels) - sum(shares_s(kernels))
    if overlap_s > WORTH_SAYING * wall_s:
        yield (
            f"Kernels run side by side, which saves {units.seconds(overlap_s)}. Their rows share that time equally, "
            "so one of them can come out under its floor."
        )
    # A tiny op on the host is dispatch, like any other.
    on_host = [c for c in calls if c.cost and c.cost.bytes + c.cost.flops > 2**20 and not c.kernels()]
    if (host_s := sum(call.host_s for call in on_host)) > WORTH_SAYING * wall_s:
        yield (
            f"{units.plural(len(on_host), 'large op')} ran on the CPU for {units.seconds(host_s)}, most of all "
            f"{max(on_host, key=lambda call: call.host_s).name}. The rows and totals hold only the GPU's work."
        )
