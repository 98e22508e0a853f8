"""A process that runs one contender and answers requests, so that its crash or hang is only a result."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ridgeline import sysinfo, timing
from ridgeline.kernels.folders import Problem, Shape
from ridgeline.records.ladder import Rung, Status

OUTPUT = "output.f32"
KEPT_BYTES, KEPT_LINES, CUT = 4096, 20, b"[...]"  # from each end of what it prints
START_S = 120.0  # to import torch and compile


class Failure(Exception):
    def __init__(self, status: Status, detail: str, error: float | None = None) -> None:
        super().__init__(detail)
        self.status, self.detail, self.error = status, detail, error

    def mark(self, rung: Rung) -> None:
        rung.status, rung.detail, rung.error = self.status, self.detail, self.error


class Worker:
    """Requests and replies are lines of JSON on pipes of their own, so whatever the contender prints is harmless."""

    def __init__(self, problem: Problem, shape: Shape, *, path: Path | None, env: Mapping[str, str]) -> None:
        self._output_shape = problem.output(shape)
        self._folder = tempfile.TemporaryDirectory(prefix="ridgeline-", ignore_cleanup_errors=True)
        self._place = Path(self._folder.name)
        their_requests, self._requests = os.pipe()
        self._replies, their_replies = os.pipe()
        self._log, their_log = os.pipe()  # not a file, which a print in an endless loop would fill the disk with
        os.set_blocking(self._log, False)
        self._unread, self._printed = b"", bytearray()
        setup = {"op": problem.name, "shape": shape, "threads": torch.get_num_threads(), "folder": str(self._place)}
        setup |= {"path": path and str(path), "requests": their_requests, "replies": their_replies}
        command = [sys.executable, "-P", "-u", "-m", "ridgeline.ladder.worker"]  # -u unbuffers printf too
        with sysinfo.unpinned():
            self._process = subprocess.Popen(
                [*command, json.dumps(setup)],
                stdin=subprocess.DEVNULL,
                stdout=their_log,
                stderr=their_log,
                env={**os.environ, **env},
                pass_fds=(their_requests, their_replies),
                start_new_session=True,  # so that whatever it starts ends with it
            )
        os.close(their_requests)
        os.close(their_replies)
        self._open = [self._requests, self._replies, self._log, their_log]  # with a writer left, the log never ends

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._kill()
        for descriptor in self._open:
            os.close(descriptor)
        self._folder.cleanup()

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def ask(self, timeout_s: float, **request: object) -> dict[str, Any]:
        with suppress(BrokenPipeError):  # it has ended, and the reading finds out how
            os.write(self._requests, json.dumps(request).encode() + b"\n")
        deadline = timing.clock() + timeout_s
        while b"\n" not in self._unread:
            if timing.clock() > deadline:
                self._kill()
                raise Failure("timed out", f"it was stopped after {timeout_s:g} s")
            ready = select.select([self._replies, self._log], [], [], 0.5)[0]
            self._listen()
            if self._replies in ready:
                if not (data := os.read(self._replies, 2**16)):
                    raise Failure("crashed", self._ending())
                self._unread += data
            elif self._process.poll() is not None:  # a child of its own holds the pipe open
                raise Failure("crashed", self._ending())
        line, _, self._unread = self._unread.partition(b"\n")
        reply: dict[str, Any] = json.loads(line)
        return reply

    def _listen(self) -> None:
        with suppress(BlockingIOError):
            self._printed += os.read(self._log, 2**20)
        if len(self._printed) > 3 * KEPT_BYTES:
            self._printed[KEPT_BYTES:-KEPT_BYTES] = b"\n%s\n" % CUT

    def _ending(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._kill()
        if (status := self._process.returncode) >= 0:
            return f"it ended the process, with status {status}"
        return f"it was ended by signal {-status} ({signal.strsignal(-status)})"

    def output(self) -> Tensor:
        return torch.from_numpy(np.fromfile(self._place / OUTPUT, np.float32)).view(self._output_shape)

    def log(self) -> str:
        """The start and the end of what it has printed."""
        self._listen()
        lines = bytes(self._printed).splitlines()
        if len(lines) > 2 * KEPT_LINES:
            lines[KEPT_LINES:-KEPT_LINES] = [CUT]
        return b"".join(line + b"\n" for line in lines).decode(errors="replace")
