"""The far side of a `Side`: builds the user's step, and times or profiles it on request."""

import atexit
import faulthandler
import gc
import importlib
import multiprocessing
import os
import random
import re
import statistics
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np
import psutil
import torch
from msgspec.structs import replace

from ridgeline import progress, sysinfo, timing
from ridgeline.abtest.startup.sitecustomize import RIDGELINE, redirect
from ridgeline.capture import threads
from ridgeline.capture.runner import drain
from ridgeline.diffing.pairing import is_gpu
from ridgeline.errors import InputError, RidgelineWarning, UserCodeError
from ridgeline.processes.channel import Channel, Message
from ridgeline.records import Hardware, Profile
from ridgeline.workloads import running
from ridgeline.workloads.options import Options, Workload

IDLE_THREADS = re.compile(r"^tqdm|InductorSubproc|_read_thread|subproc_worker_timer")
# A diff shows no floors, and measuring the real roofs takes seconds. These only sort rows into kinds that drift alike.
ROUGH_ROOFS = Hardware(name="rough", kind="cpu", peak_flops={"fp32": 200e9}, bandwidth={"DRAM": 20e9})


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


def _has_helpers() -> bool:
    """Threads or processes that may work ahead of the step. A progress bar's and the compiler's don't."""
    names = [f"{type(thread).__module__} {thread.name}" for thread in threads.others()]
    return bool(multiprocessing.active_children()) or not all(map(IDLE_THREADS.search, names))


def _profile(workload: Workload, channel: Channel, scratch: Path) -> Message:
    """It gives way to the other side before each round, so that the rows too see the same drift."""
    from ridgeline.roofline.live import profile_with

    def report(stage: str) -> None:
        channel.send({"stage": stage, "gives_way": stage.startswith("Timing")})
        channel.receive()

    (roofs := scratch / f"roofs-{os.getpid()}.json").write_bytes(msgspec.json.encode(ROUGH_ROOFS))
    with progress.listening(report):
        profile = profile_with(workload.step, workload.name, roofs, workload.settings, workload.notes)
    return _sent(profile)


def _record(workload: Workload) -> Message:
    """One call, where a profile takes dozens."""
    from ridgeline.roofline.live import record

    with warnings.catch_warnings(action="ignore", category=RidgelineWarning), record() as run:  # about the ceilings
        workload.step()
    return _sent(replace(run.profile, settings=workload.settings))


def _sent(profile: Profile) -> Message:
    device = replace(ROUGH_ROOFS, name=sysinfo.describe().cpu, threads=torch.get_num_threads())
    if is_gpu(profile):
        device = replace(ROUGH_ROOFS, name=torch.cuda.get_device_name(), kind="gpu")
    return {"profile": msgspec.json.encode(replace(profile, hardware=device)).decode()}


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


def _enter(job: Message) -> None:
    os.environ.update(job["env"])
    sys.path[:] = job["path"]
    os.chdir(job["folder"])
    redirect()
    # Code that sets no seed gets the same weights and data on both sides, and others in the next pair.
    torch.manual_seed(job["seed"])
    np.random.seed(job["seed"])


def main(channel: Channel) -> None:
    """torch is imported by now. The first reply says so: until the next request, none of the user's code has run."""
    faulthandler.enable()
    importlib.import_module("ridgeline.workloads.script")
    channel.send({})
    if (job := channel.receive()).get("do") == "forks":
        channel.send({})
        channel = channel.forks()
        channel.send({})
        job = channel.receive()
    _enter(job)
    _padding = _scatter_the_heap()
    with _reporting(channel), running.built(job["target"], Options(**job["options"]), job["threads"]) as workload:
        gc.collect()  # the first after a fork copies every object's page, and must not fall in a turn
        channel.send({})
        while True:
            match channel.receive():
                case {"do": "turn", "lead_in": lead_in, "calls": calls}:
                    channel.send(_turn(workload, lead_in, calls))
                case {"do": "profile"}:
                    channel.send(_profile(workload, channel, Path(job["scratch"])))
                case {"do": "record"}:
                    channel.send(_record(workload))
                case {"do": "find helpers"}:
                    channel.send({"found": _has_helpers()})
                case {"do": "tidy"}:  # a real exit would first wait for the user's threads
                    atexit._run_exitfuncs()
                    channel.send({})
                case {"do": "list"}:
                    channel.send(_loaded())
