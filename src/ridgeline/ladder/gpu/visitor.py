"""The user's kernel on a GPU. It runs in this process, which has the GPU's arrays."""

import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from ridgeline.errors import InputError
from ridgeline.ladder import user_code
from ridgeline.ladder.gpu import counted
from ridgeline.ladder.gpu.bench import Bench, Entrant
from ridgeline.ladder.isolation import Failure
from ridgeline.ladder.yours import rung_for

T = TypeVar("T")
# The other hazards may only mean that the kernel was written for round sizes, as the default ones are.
AT_ANY_SHAPE = {"race", "step-limit"}


class Visitor:
    def __init__(self, path: Path) -> None:
        self._path, self.rung = path, rung_for(path)
        self.notes: list[str] = []
        self.traceback = ""  # which holds paths, and so stays out of the record

    def enter(self, bench: Bench) -> Entrant:
        """Raises InputError for a file that can't be scored at all."""
        try:
            if self._path.suffix.lower() == ".cu":
                self._rehearse(bench)
                return bench.users_cuda(self._path)._replace(rung=self.rung)
            load = partial(user_code.from_python, self._path, bench.problem, bench.shape, bench.given, bench.out)
            return Entrant(self.rung, partial(self._guarded, self._guarded(load)))
        except Failure as failure:
            failure.mark(self.rung)
            return Entrant(self.rung, lambda: None)

    def _guarded(self, action: Callable[[], T]) -> T:
        try:
            return action()
        except user_code.Refusal:
            raise
        except (Exception, SystemExit) as error:
            self.traceback = "".join(traceback.format_exception(error))
            raise Failure("raised", type(error).__name__) from None

    def _rehearse(self, bench: Bench) -> None:
        """In the emulator, which names a fault's line, and sees a race that a GPU would get away with."""
        shape = min(bench.shape, bench.problem.emulator_shape, key=bench.problem.steps)
        try:
            small = counted.on_emulator(bench.problem, shape)
            counted.check(small, trial := small.users_cuda(self._path))
        except InputError:  # what the emulator can't run needn't stop the GPU, which reports any real mistake
            self.notes.append(f"The emulator can't run {self.rung.name}, so it wasn't checked for hazards.")
            return
        if not trial.rung.hazards:
            return
        found = f"in the emulator, at {'x'.join(map(str, shape))}: {trial.rung.detail}"
        if shape == bench.shape or {hazard.kind for hazard in trial.rung.hazards} <= AT_ANY_SHAPE:
            self.rung.hazards = trial.rung.hazards
            raise Failure("hazard", found)
        self.notes.append(f"{self.rung.name} has a hazard {found}. It may need round sizes, so the GPU ran it anyway.")
