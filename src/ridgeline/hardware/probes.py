"""Drives the C probes: peak FMA rate, transcendental functions, and bandwidth over a sweep of working sets."""

from functools import partial
from pathlib import Path

import numpy as np

from ridgeline import native
from ridgeline.hardware.survey import MIB, Trial, race, sweep_points, sweep_sizes
from ridgeline.records import SweepPoint
from ridgeline.records.hardware import FUNCTIONS
from ridgeline.sysinfo import System

SOURCE = Path(__file__).with_name("probes.c")
READ, COPY, COPY_STREAMING, UPDATE = range(4)  # enum traffic
FMA_ROUNDS, FUNCTION_ROUNDS = 100, 200  # each about 5 ms
PAGE = 4096


def load(system: System, source: Path = SOURCE) -> list[native.Library]:
    """One build for each vector width worth trying, narrowest first."""
    sets = system.instruction_sets
    widths = (32, 64) if "AVX-512" in sets else (32,) if "AVX2" in sets else (16,)
    return [native.load(source, [f"VECTOR_BYTES={width}"]) for width in widths]


def function_rates(system: System, threads: int, budget_s: float) -> dict[str, float]:
    probes = [library.function("probe_function") for library in load(system, SOURCE.with_name("functions.c"))]
    events = {
        (name, 0): [Trial(partial(probe, threads, number, FUNCTION_ROUNDS)) for probe in probes]
        for number, name in enumerate(FUNCTIONS)
    }
    return {name: rate for (name, _), rate in race(events, budget_s).items()}


def touched_buffer(library: native.Library, nbytes: int, threads: int) -> tuple[object, int]:
    """What keeps the memory alive, and a page-aligned address in it."""
    buffer = np.empty(nbytes + PAGE, np.uint8)
    address = -(-buffer.ctypes.data // PAGE) * PAGE
    library.function("probe_touch")(threads, address, nbytes // threads)
    return buffer, address


def measure(
    libraries: list[native.Library], system: System, threads: int, budget_s: float
) -> tuple[float, list[SweepPoint]]:
    """Peak fp32 FLOP/s and the bandwidth sweep."""
    sizes = sweep_sizes(system, threads)
    stride = sizes[-1] // threads
    _buffer, address = touched_buffer(libraries[0], sizes[-1], threads)

    def trial(library: native.Library, size: int, kind: int, streams: int) -> Trial:
        share = size // threads
        run = partial(library.function("probe_memory"), threads, address, stride, share, kind, streams)
        # Enough passes for a millisecond or so, next to which waking the threads is nothing.
        passes = max(1, (128 if share <= MIB else 32) * MIB // share)
        return Trial(partial(run, passes), prepare=partial(run, 1) if size < sizes[-1] else None)

    fma = [Trial(partial(library.function("probe_fma"), threads, FMA_ROUNDS)) for library in libraries]
    events: dict[tuple[str, int], list[Trial]] = {}
    for size in sizes:
        events["fma", size] = fma  # sampled throughout, since the clock speed wanders
        # Streaming stores bypass the caches, so they say nothing about a working set inside them.
        copies = (COPY, COPY_STREAMING) if size // threads > 2 * MIB else (COPY,)
        for name, kinds in (("read", (READ,)), ("copy", copies), ("update", (UPDATE,))):
            events[name, size] = [
                trial(library, size, kind, streams) for library in libraries for kind in kinds for streams in (1, 4)
            ]
    rates = race(events, budget_s)
    return max(rates["fma", size] for size in sizes), sweep_points(rates, sizes)
