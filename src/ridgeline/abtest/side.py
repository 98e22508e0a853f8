"""One process of one version. It runs only while it is being asked something."""

import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from ridgeline.abtest.startup import sitecustomize
from ridgeline.abtest.versions import Version
from ridgeline.errors import InputError
from ridgeline.processes.child import Child, Ended, Message, TimedOut
from ridgeline.workloads.options import Options

START_S = 600.0  # to import, download and compile
ANSWER_S, TIMES_EXPECTED = 60.0, 20
# Whether glibc hands freed blocks back, and so faults them in again at every step, is luck that lasts for a process.
# These are the limits that it reaches by itself in a lucky one.
STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(2**30)}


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


def environment(role: str, version: Version, other: Version, scratch: Path) -> dict[str, str]:
    # A relative entry would mean something else to a process that the step starts, once the folder has changed.
    given = [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    trees = {"own": str(version.tree), "other": str(other.tree), "ref": version.ref}
    env = {name: os.environ.get(name, value) for name, value in STEADY_HEAP.items()}
    env["PYTHONPATH"] = os.pathsep.join([sitecustomize.FOLDER, *given])
    env[sitecustomize.VARIABLE] = json.dumps(trees if version.tree != other.tree else None)
    if role == "old" and version.tree != other.tree:  # torch builds an extension in a folder named only after it
        env["TORCH_EXTENSIONS_DIR"] = str(scratch / "extensions")
    if version.folder != other.folder:
        env["PWD"] = str(version.folder)
    return env


class Side:
    def __init__(self, role: str, version: Version, other: Version, setup: Setup) -> None:
        """It starts to import torch at once."""
        self._version, self._setup, self._title = version, setup, f"The {role} side, {version.name},"
        env = environment(role, version, other, setup.scratch)
        self._child = Child("ridgeline.abtest.worker", env=env, scratch=setup.scratch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._child.__exit__()

    def wait_for_torch(self) -> None:
        self._reply(START_S)

    def build(self) -> None:
        version, setup = self._version, self._setup
        job = {"target": f"{version.file}:{version.function}", "folder": str(version.folder), "path": sys.path}
        self.ask(job | {"options": asdict(setup.options), "threads": setup.threads})

    def ask(self, request: Message, expected_s: float | None = None) -> Message:
        """With no `expected_s`, it may be compiling."""
        self._child.send(request)
        self._child.resume()
        usual_s = START_S if expected_s is None else ANSWER_S + TIMES_EXPECTED * expected_s
        return self._reply(self._setup.timeout_s or usual_s)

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
