"""Tells whether other work was competing for the cores."""

import time

import psutil

from ridgeline import sysinfo, timing


class Watch:
    """Counts CPU time used by anyone but this process, from its creation on."""

    def __init__(self) -> None:
        self._start = self._reading()

    @staticmethod
    def _reading() -> tuple[float, float]:
        cpus, allowed = psutil.cpu_times(percpu=True), set(sysinfo.allowed_cpus())
        # "steal" is time that the hypervisor gave to another virtual machine.
        fields = ("user", "nice", "system", "steal")
        used_s = sum(getattr(t, f, 0) for cpu, t in enumerate(cpus) if cpu in allowed for f in fields)
        own = psutil.Process().cpu_times()
        return timing.clock(), used_s - own.user - own.system - own.children_user - own.children_system

    def busy(self, threads: int) -> bool:
        """Whether others took a real part of the cores that this many threads need."""
        elapsed_s, others_s = (now - then for now, then in zip(self._reading(), self._start, strict=True))
        spare = max(0, len(sysinfo.allowed_cpus()) - threads)
        # The kernel counts in 10 ms ticks, so a short span can't tell.
        return elapsed_s > 0.15 and others_s / elapsed_s > 0.5 * spare + 0.25


def busy_now(threads: int) -> bool:
    watch = Watch()
    time.sleep(0.2)
    return watch.busy(threads)
