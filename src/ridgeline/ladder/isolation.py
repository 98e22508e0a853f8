"""A process that runs one contender and answers requests, so that its crash or hang is only a result."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ridgeline.kernels.folders import Problem, Shape
from ridgeline.processes.child import Child, Ended, TimedOut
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
    def __init__(self, problem: Problem, shape: Shape, *, path: Path | None, env: Mapping[str, str]) -> None:
        self._output_shape = problem.output(shape)
        self._folder = tempfile.TemporaryDirectory(prefix="ridgeline-", ignore_cleanup_errors=True)
        self._place, self._printed = Path(self._folder.name), bytearray()
        self._child = Child.start("ridgeline.ladder.worker", env=env, on_output=self._keep, scratch=self._place)
        setup = {"op": problem.name, "shape": shape, "threads": torch.get_num_threads(), "folder": str(self._place)}
        self._child.send(setup | {"path": path and str(path)})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._child.__exit__()
        self._folder.cleanup()

    def ask(self, timeout_s: float, **request: object) -> dict[str, Any]:
        self._child.send(request)
        try:
            return self._child.receive(timeout_s)
        except TimedOut:
            self._child.kill()
            raise Failure("timed out", f"it was stopped after {timeout_s:g} s") from None
        except Ended as ending:
            raise Failure("crashed", str(ending)) from None

    def _keep(self, printed: bytes) -> None:
        self._printed += printed
        if len(self._printed) > 3 * KEPT_BYTES:
            self._printed[KEPT_BYTES:-KEPT_BYTES] = b"\n%s\n" % CUT

    def output(self) -> Tensor:
        return torch.from_numpy(np.fromfile(self._place / OUTPUT, np.float32)).view(self._output_shape)

    def log(self) -> str:
        """The start and the end of what it has printed."""
        self._child.read_output()
        lines = bytes(self._printed).splitlines()
        if len(lines) > 2 * KEPT_LINES:
            lines[KEPT_LINES:-KEPT_LINES] = [CUT]
        return b"".join(line + b"\n" for line in lines).decode(errors="replace")
