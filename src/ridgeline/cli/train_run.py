"""The part of `ridgeline train` that needs torch: starts the run, and shows how it is going."""

import math
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch

from ridgeline import progress, sysinfo, timing, units
from ridgeline.cli import session
from ridgeline.gpt2 import checkpoints, devices, planning, ranks
from ridgeline.gpt2.run import Event, Run, Stepped
from ridgeline.records.training import Training, Validation
from ridgeline.report.terminal import say
from ridgeline.report.training import text as training_text

LINE_EVERY_S = 0.5
STOPS = (signal.SIGINT, signal.SIGTERM)


def train(
    given: Mapping[str, Any], folder: Path | None, resume: bool, threads: int | None, device: str, stack: ExitStack
) -> Training | None:
    """None on all ranks but the first. The folder stays claimed until `stack` closes."""
    with ranks.joined() as team, nullcontext() if team.leads else progress.listening(lambda _: None):
        threads = threads or max(1, sysinfo.usable_cores() // team.here)
        torch.set_num_threads(threads)
        plan = planning.plan(given, folder, resume, team, devices.choose(device, team.here))
        if folder and team.leads:
            stack.enter_context(checkpoints.claimed(folder, plan.checkpoint))
        run = Run(plan, folder, team, threads)
        if team.leads:
            _introduce(plan, run, folder)
        steps, shown_at = plan.state.settings.steps, -math.inf
        with _stopping_politely(team) as asked_to_stop:
            for event in run.events(asked_to_stop):
                if isinstance(event, Stepped) and event.step < steps:
                    if timing.clock() - shown_at <= LINE_EVERY_S:  # faster than anyone reads
                        continue
                    shown_at = timing.clock()
                # Ctrl-C also ends the `tee` in `| tee log`, and writing to it would end us before the save.
                if team.leads and (isinstance(event, Path) or not asked_to_stop()) and (line := _line(event, steps)):
                    say(line)
        return run.result() if team.leads else None


def _introduce(plan: planning.Plan, run: Run, folder: Path | None) -> None:
    session.clear_progress()
    tokens = units.plural(len(plan.data.train) * plan.seq, "token")
    say(f"Training {plan.state.name}: {units.plural(run.parameters, 'parameter')}, on {tokens}.")
    if run.done == plan.state.settings.steps:
        say(f"The run has done all its {units.plural(run.done, 'step')}. Raise --steps to go on.")
    elif plan.checkpoint:
        say(f"Resuming from {plan.checkpoint}.")
    elif not folder:
        say("Nothing will be saved. For checkpoints and reports, add -o FOLDER.")


def _line(event: Event, steps: int) -> str | None:
    if isinstance(event, Path):
        return f"Saved {event}"
    at = f"step {event.step:>{len(str(steps))}}/{steps}"
    if isinstance(event, Stepped):
        pace = training_text.pace(event.tokens_per_s, event.peak_share)
        return f"{at}  loss {event.loss:.4f}  lr {event.rate:.2e}  {units.seconds(event.step_s)}, {pace}"
    if isinstance(event, Validation):
        return f"{at}  validation loss {event.loss:.4f}"
    return f"{at}  sample: {event.prompt}{event.text}" if event.step < steps else None  # the report has the last


@contextmanager
def _stopping_politely(team: ranks.Ranks) -> Iterator[Callable[[], bool]]:
    """Ctrl-C or SIGTERM lets the step finish and be saved. A second Ctrl-C doesn't wait."""
    received: list[int] = []
    notice = b"\nStopping after this step." + b" Ctrl-C again stops at once." * (team.size == 1) + b"\n"

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        if not received and team.leads:
            with suppress(OSError):
                os.write(2, notice)
        received.append(number)

    before = {number: signal.signal(number, note) for number in STOPS}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
