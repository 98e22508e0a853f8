"""This machine's policies: measured once for each op and thread count, then cached."""

from contextlib import suppress
from itertools import chain

import msgspec
import torch

from ridgeline import native, store, sysinfo
from ridgeline.hardware import interference
from ridgeline.hardware.library import using_threads
from ridgeline.inference import sweeps
from ridgeline.inference.backends import BACKENDS, SOURCES, TORCH
from ridgeline.kernels import rungs
from ridgeline.records.policy import Policy


class Cached(msgspec.Struct):
    policy: Policy
    busy: bool  # then it is measured again once the machine is idle


def _compiler() -> str | None:
    """None where the kernels came prebuilt."""
    with suppress(native.BuildError):
        return native.compiler_name()
    return None


def _name(op: str) -> str:
    system = sysinfo.describe()
    key = (
        system.versions.get("ridgeline"),
        torch.__version__,
        _compiler(),
        system.cpu,
        system.instruction_sets,
    )
    return f"{op}-{store.digest(key, list(BACKENDS[op]), torch.get_num_threads())}.json"


def _measure(op: str, *, scored: bool = False) -> tuple[sweeps.Sweep, Policy]:
    from ridgeline.routing import fitting  # a cached policy doesn't need it

    watch = interference.Watch()
    sweep = sweeps.sweep(op)
    busy = watch.busy(torch.get_num_threads())
    policy = (fitting.fit_and_score if scored else fitting.fit)(sweep.timings())
    store.write_cached(store.cache_dir("policies") / _name(op), Cached(policy, busy))
    return sweep, policy


def _usable(op: str, cached: Cached) -> bool:
    with suppress(msgspec.ValidationError):
        cached.policy.check()
        known = set(cached.policy.backends) <= {*BACKENDS[op], TORCH} and cached.policy.sizes == sweeps.sizes(op)
        return known and (not cached.busy or interference.busy_now(torch.get_num_threads()))
    return False


def fixed(op: str) -> Policy:
    """For a twin whose linear layers have no choice, and which so needs no calibration."""
    return Policy(sizes=sweeps.sizes(op), backends=[*BACKENDS[op]], rule=next(iter(BACKENDS[op])))


def policy(op: str) -> Policy:
    """For torch's present thread count. Raises InputError if the op's kernel can't be built."""
    for source in SOURCES[op]:
        rungs.library(source)
    folder = store.cache_dir("policies")
    with store.lock(folder):  # two sweeps at once would each get half the machine
        cached = store.read_cached(folder / _name(op), Cached)
        return cached.policy if cached and _usable(op, cached) else _measure(op)[1]


def refresh(threads: int) -> tuple[sweeps.Sweep, Policy]:
    """Measures every op again, and returns linear's."""
    for source in chain(*SOURCES.values()):
        rungs.library(source)
    with using_threads(threads), store.lock(store.cache_dir("policies")):
        return [_measure(op, scored=op == "linear") for op in BACKENDS][0]  # noqa: RUF015
