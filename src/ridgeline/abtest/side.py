"""One process of one version. It runs only while it is being asked something."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from ridgeline.abtest.startup import sitecustomize
from ridgeline.abtest.versions import Version
from ridgeline.errors import InputError
from ridgeline.processes.channel import Message
from ridgeline.processes.child import Child, Ended, TimedOut
from ridgeline.workloads.options import Options

START_S = 600.0  # to import, download and compile
TIDY_S = 2.0
ANSWER_S, TIMES_EXPECTED = 60.0, 20
# Whether glibc hands freed blocks back, and so faults them in again at every step, is luck that lasts for a process.
# These are the limits that it reaches by itself in a lucky one.
STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/nvmap")  # NVIDIA, AMD, WSL, Jetson


class SideFailed(Exception):
    """The user's code raised, crashed or hung. `output` has its traceback."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


@dataclass(frozen=True)
class Setup:
    """What both sides are run with."""

    options: Options
    threads: int | None
    timeout_s: float | None
    scratch: Path


def start_up_environment() -> dict[str, str]:
    # A relative entry would mean something else to a process that the step starts, once the folder has changed.
    given = [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    env = {name: os.environ.get(name, value) for name, value in STEADY_HEAP.items()}
    return env | {"PYTHONPATH": os.pathsep.join([sitecustomize.FOLDER, *given]), sitecustomize.VARIABLE: ""}


def environment(role: str, version: Version, other: Version, scratch: Path) -> dict[str, str]:
    """What a side adds to that."""
    if version.tree == other.tree:
        return {}
    env = {sitecustomize.VARIABLE: json.dumps({"own": str(version.tree), "other": str(other.tree), "ref": version.ref})}
    if role == "old":  # torch builds an extension in a folder named only after it
        env["TORCH_EXTENSIONS_DIR"] = str(scratch / "extensions")
    if version.folder != other.folder:
        env["PWD"] = str(version.folder)
    return env


def can_fork() -> bool:
    """A GPU's driver doesn't survive a fork if an import has woken it, and nor do macOS's frameworks."""
    return sys.platform == "linux" and not any(Path(device).exists() for device in GPU_DEVICES)


@contextmanager
def launcher(scratch: Path) -> Iterator[Callable[[], Child]]:
    """Gives fresh processes. Importing torch takes longer than a pair's turns, so if it can, it does that once."""
    start = partial(Child.start, "ridgeline.abtest.worker", env=start_up_environment(), scratch=scratch)
    if not can_fork():
        yield start
        return
    with start() as original:
        original.receive(START_S)
        original.send({"do": "forks"})
        original.receive(START_S)
        yield original.fork


class Side:
    def __init__(self, child: Child, role: str, version: Version, other: Version, setup: Setup) -> None:
        self._child, self._version, self._setup = child, version, setup
        self._title, self._env = f"The {role} side, {version.name},", environment(role, version, other, setup.scratch)

    def wait_for_torch(self) -> None:
        self._reply(START_S)

    def build(self, seed: int) -> None:
        version, setup = self._version, self._setup
        job = {"target": f"{version.file}:{version.function}", "folder": str(version.folder), "path": sys.path}
        job["scratch"] = str(setup.scratch)
        self.ask(job | {"options": asdict(setup.options), "threads": setup.threads, "env": self._env, "seed": seed})

    def ask(self, request: Message, expected_s: float | None = None) -> Message:
        """With no `expected_s`, it may be compiling."""
        self._child.resume()
        self._child.send(request)
        usual_s = START_S if expected_s is None else ANSWER_S + TIMES_EXPECTED * expected_s
        return self._reply(self._setup.timeout_s or usual_s)

    def tidy(self) -> None:
        """Lets its exit handlers delete their temporary files and semaphores, before it is killed."""
        self._child.resume()
        self._child.send({"do": "tidy"})
        with suppress(TimedOut, Ended):
            self._child.receive(TIDY_S)

    def _reply(self, timeout_s: float) -> Message:
        try:
            reply = self._child.receive(timeout_s)
        except TimedOut:
            self._child.abort()
            raise SideFailed(
                f"{self._title} gave no answer in {timeout_s:.3g} s, and was stopped at the place above. "
                "If it is only slow, raise --timeout."
            ) from None
        except Ended as ending:
            raise SideFailed(f"{self._title} crashed: {ending}.") from None
        self._child.pause()
        if "refused" in reply:
            raise InputError(f"{self._title} can't run. {self._as_the_user_knows_it(reply['refused'])}")
        if "raised" in reply:
            raise SideFailed(f"{self._title} raised the error above.", self._as_the_user_knows_it(reply["raised"]))
        if "our_fault" in reply:
            raise RuntimeError(f"{self._title} failed:\n{reply['our_fault']}")
        return reply

    def _as_the_user_knows_it(self, text: str) -> str:
        """A commit's copy is gone by the time that they read this."""
        return text.replace(f"{self._version.tree}{os.sep}", f"{self._version.ref}:") if self._version.ref else text
