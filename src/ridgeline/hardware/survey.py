"""Raw rates from one measurement of a device, and the race that finds each of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, NamedTuple

import msgspec

from ridgeline import sysinfo, timing
from ridgeline.records import SweepPoint
from ridgeline.records.hardware import Rate

MIB = 2**20
ONEDNN = "fp32, oneDNN"  # a key of matmul_flops, beside the dtypes


class Survey(msgspec.Struct, frozen=True):
    """What gets cached. `Hardware` is derived from it."""

    fma_flops: Rate | None  # None without our own probes
    matmul_flops: Annotated[dict[str, Rate], msgspec.Meta(min_length=1)]
    sweep: Annotated[list[SweepPoint], msgspec.Meta(min_length=1)]
    method: str
    caveat: str | None = None
    busy: bool = False
    fill_bandwidth: Rate | None = None  # a GPU writes faster than it reads or copies
    cramped: bool = False  # too little of a GPU's memory was free for the probes' full sizes
    function_rates: dict[str, Rate] = {}

    def best_of(self, other: Survey) -> Survey:
        """Interference only ever slows a probe, so the higher of two readings is the truer."""
        return msgspec.structs.replace(
            self,
            fma_flops=max(self.fma_flops or 0, other.fma_flops or 0) or None,
            matmul_flops=highest(self.matmul_flops, other.matmul_flops),
            function_rates=highest(self.function_rates, other.function_rates),
            sweep=best_points([*self.sweep, *other.sweep]),
            busy=self.busy and other.busy,
            fill_bandwidth=max(self.fill_bandwidth or 0, other.fill_bandwidth or 0) or None,
        )


def highest(*readings: Mapping[str, float]) -> dict[str, float]:
    return {name: max(each.get(name, 0) for each in readings) for rates in readings for name in rates}


def best_points(points: Sequence[SweepPoint]) -> list[SweepPoint]:
    best: dict[int, SweepPoint] = {}
    for new in points:
        old = best.get(new.bytes, new)
        rates = max(old.read, new.read), max(old.copy, new.copy), max(old.update, new.update)
        best[new.bytes] = SweepPoint(new.bytes, *rates)
    return [best[size] for size in sorted(best)]


class Trial(NamedTuple):
    """One way to reach a ceiling. `run` returns the FLOPs or bytes that it got through."""

    run: Callable[[], int]
    prepare: timing.Step | None = None


def race(events: Mapping[tuple[str, int], Sequence[Trial]], budget_s: float) -> dict[tuple[str, int], float]:
    """The best rate of many events, each with several trials.

    Every lap visits every event, so a burst of interference can't spoil all of one event's samples.
    """
    best = {event: dict.fromkeys(trials, 0.0) for event, trials in events.items()}

    def lap(keep: int | None) -> None:
        for rates in best.values():
            for trial in sorted(rates, key=rates.__getitem__, reverse=True)[:keep]:
                if trial.prepare:
                    trial.prepare()
                rates[trial] = max(rates[trial], timing.rate(trial.run))

    deadline = timing.clock() + budget_s
    lap(keep=None)
    lap(keep=2)
    while timing.clock() < deadline:
        lap(keep=1)
    return {event: max(rates.values()) for event, rates in best.items()}


def sweep_points(rates: Mapping[tuple[str, int], float], sizes: Sequence[int]) -> list[SweepPoint]:
    return [SweepPoint(n, rates["read", n], rates["copy", n], rates["update", n]) for n in sizes]


def sweep_sizes(system: sysinfo.System, threads: int) -> list[int]:
    """Working sets over all threads, from well inside L1 to well beyond the last cache."""
    last = max((capacity(system, level, threads) for level in system.caches), default=0)
    largest = min(max(512 * MIB, 4 * last), max(2048 * MIB, 2 * last), sysinfo.available_memory_bytes() // 3)
    sizes = [8192 * threads]
    while sizes[-1] < largest:
        # Beyond the caches the curve is flat and each point is slow, so take longer strides.
        sizes.append(sizes[-1] * (4 if 2 * last <= sizes[-1] <= largest / 4 and "L3" in system.caches else 2))
    return sizes


def capacity(system: sysinfo.System, level: str, threads: int) -> int:
    """Bytes of a cache level that this many threads can reach, going by what the machine reports."""
    cache = system.caches[level]
    return cache.bytes * min(threads, -(-system.logical_cpus // cache.cores))
