"""Short fixed jobs, run between a workload's calls, that show how fast the machine itself was just then.

None of them uses torch, so a slower torch can't pass for a slower machine.
"""

import statistics
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ridgeline import native, sysinfo, timing, units
from ridgeline.hardware import probes
from ridgeline.hardware.survey import MIB
from ridgeline.records import Hardware

PYTHON_TURNS = 50_000
MAX_PROBED_BYTES = 512 * MIB
SLOW_SHARE, FAST_SHARE = 0.75, 1.15  # of the ceiling


def _python() -> int:
    table = {}
    for turn in range(PYTHON_TURNS):
        table[turn & 255] = str(turn)
    return PYTHON_TURNS


class Gauges:
    def __init__(self, hardware: Hardware | None) -> None:
        """Without this CPU's own ceilings, only Python is gauged."""
        self._jobs: dict[str, Callable[[], int]] = {"python": _python}
        self._best_bandwidth = 0.0
        self.readings: dict[str, list[float]] = {}  # turns, FLOPs or bytes a second
        if hardware and hardware.threads and hardware.system:
            with suppress(native.BuildError, MemoryError):
                self._add_probes(hardware, hardware.system, hardware.threads)

    def _add_probes(self, hardware: Hardware, system: sysinfo.System, threads: int) -> None:
        library = probes.load(system)[-1]
        if not library.threaded and threads > 1:
            return
        self._jobs["compute"] = partial(library.function("probe_fma"), threads, probes.FMA_ROUNDS)
        point = max((p for p in hardware.sweep if p.bytes <= MAX_PROBED_BYTES), key=lambda p: p.bytes)
        if 4 * point.bytes < sysinfo.available_memory_bytes():
            share = point.bytes // threads
            self._buffer, address = probes.touched_buffer(library, point.bytes, threads)
            probe = library.function("probe_memory")
            self._jobs["memory"] = partial(probe, threads, address, share, share, probes.UPDATE, 4, 1)
            self._best_bandwidth = point.update

    def read(self) -> None:
        """Leaves the caches cold."""
        for name, job in self._jobs.items():
            self.readings.setdefault(name, []).append(float(f"{timing.rate(job):.4g}"))

    def caveats(self) -> list[str]:
        """On a shared or virtual machine, bandwidth can halve or double from one minute to the next."""
        if "memory" not in self.readings:
            return []
        now, ceiling = statistics.median(self.readings["memory"]), self._best_bandwidth
        facts = f"During this run, memory delivered {units.byte_rate(now)} to a probe that once measured "
        facts += f"{units.byte_rate(ceiling)}."
        if now < SLOW_SHARE * ceiling:
            return [f"{facts} The machine is shared or throttled, so memory-bound rows can't reach their floors now."]
        if now > FAST_SHARE * ceiling:
            return [f"{facts} The ceilings are too low: run `ridgeline machine --refresh`."]
        return []
