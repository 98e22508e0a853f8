"""The far side of a `Side`: builds the user's step, and times or profiles it on request."""

import faulthandler
import importlib
import os
import random
import statistics
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import psutil

from ridgeline import progress, timing
from ridgeline.abtest.startup.sitecustomize import RIDGELINE
from ridgeline.capture.runner import drain
from ridgeline.errors import InputError, RidgelineWarning, UserCodeError
from ridgeline.processes.child import Channel, Message
from ridgeline.workloads import running
from ridgeline.workloads.options import Options, Workload


def _scatter_the_heap() -> list[bytes]:
    """Or every process of a side would lay its tensors out alike, by the length of its path, and luck would be bias."""
    rng = random.SystemRandom()
    blocks = [b"\1" * rng.randrange(600, 2 ** rng.randrange(10, 17)) for _ in range(200)]
    return [block for block in blocks if rng.random() < 0.7]


def _turn(workload: Workload, lead_in: int, calls: int) -> Message:
    def step() -> None:
        workload.step()
        drain()

    for _ in range(lead_in):  # the other side has had the caches, and our threads were asleep
        step()
    times_s = [timing.once(step) for _ in range(calls)]
    return {"calls": calls, "typical_s": statistics.median(times_s) or 1e-9, "mean_s": statistics.fmean(times_s)}


def _profile(workload: Workload, channel: Channel) -> Message:
    """It gives way to the other side before each round, so that the rows too see the same drift."""
    from ridgeline.roofline.live import profile_with

    def report(stage: str) -> None:
        channel.send({"stage": stage, "gives_way": stage.startswith("Timing")})  # other stages may hold a lock
        channel.receive()

    with progress.listening(report):
        profile = profile_with(workload.step, workload.name, None, workload.settings, workload.notes)
    return {"profile": msgspec.json.encode(profile).decode()}


def _loaded() -> Message:
    """Where its code came from."""
    modules = {}
    for name, module in list(sys.modules.items()):
        with suppress(Exception):  # a lazy module would import something to answer getattr
            if isinstance(file := object.__getattribute__(module, "__dict__").get("__file__"), str):
                modules[name] = os.path.realpath(file)
    files = {*modules.values(), *map(os.path.realpath, getattr(sys.modules.get("sitecustomize"), "sources", ()))}
    with suppress(AttributeError, psutil.Error):  # what ctypes and torch.ops.load_library opened. macOS doesn't say
        files |= {each.path for each in psutil.Process().memory_maps() if ".so" in Path(each.path).suffixes}
    return {"modules": modules, "files": sorted(files)}


def _users_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if not (os.path.realpath(frame.filename).startswith(RIDGELINE + os.sep) or frame.filename.startswith("<frozen"))
    ]
    return "".join(report.format())


@contextmanager
def _reporting(channel: Channel) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        channel.send({"refused": str(error)})
    except UserCodeError as error:
        channel.send({"raised": _users_traceback(error.__cause__ or error)})
    except Exception:
        channel.send({"our_fault": traceback.format_exc()})
    channel.receive()  # until it is ended


def main(channel: Channel) -> None:
    """torch is imported by now. The first reply says so: until the next request, none of the user's code has run."""
    faulthandler.enable()
    warnings.simplefilter("ignore", RidgelineWarning)  # they are about ceilings, which a diff doesn't show
    importlib.import_module("ridgeline.workloads.script")
    channel.send({})
    job, _padding = channel.receive(), _scatter_the_heap()
    sys.path[:] = job["path"]
    os.chdir(job["folder"])
    with _reporting(channel), running.built(job["target"], Options(**job["options"]), job["threads"]) as workload:
        channel.send({})
        while True:
            match channel.receive():
                case {"do": "turn", "lead_in": lead_in, "calls": calls}:
                    channel.send(_turn(workload, lead_in, calls))
                case {"do": "profile"}:
                    channel.send(_profile(workload, channel))
                case {"do": "list"}:
                    channel.send(_loaded())
