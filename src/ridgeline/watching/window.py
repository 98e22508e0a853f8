"""Decides what happens at each step: a few are traced, more are timed, and after the report none is touched.

    start-up and step 1 | 1 traced | 3 timed | 3 traced | on a GPU, 8 probed | timed until there are enough | report

Each stage adds to the one before, so a script that ends or dies at any point still has a report.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from time import perf_counter
from typing import Literal, get_args

from ridgeline.capture.graphs import Graphs
from ridgeline.capture.internals import profiling
from ridgeline.capture.internals.compiler import never_compiled
from ridgeline.capture.stacks import Locator
from ridgeline.errors import first_line
from ridgeline.records import Site
from ridgeline.records.script import Ending, StepKind
from ridgeline.records.source import Span
from ridgeline.watching import caveats, ranks
from ridgeline.watching.channel import Channel, signals_deferred
from ridgeline.watching.device_clock import is_capturing
from ridgeline.watching.leads import Beat, Leads
from ridgeline.watching.ledger import DISTURBED, UNUSUAL, Ledger, Turn
from ridgeline.watching.messages import Began, Note, Report, Step, Totals
from ridgeline.watching.options import Options
from ridgeline.watching.probing import Probing
from ridgeline.watching.recording import Recording
from ridgeline.watching.timed import Timed

Stage = Literal["skipping", "first", "early", "traced", "probed", "late", "done"]
NEXT: dict[Stage, Stage] = dict(pairwise(get_args(Stage)))
WANTED = {"first": 1, "early": 3, "traced": 3, "probed": 8}
SPARE = 3  # further steps that are tried when one is odd
RANKS_TIMED = 24  # ranks must keep in step, so their clocks can't decide
SEND_EVERY_S = 0.5
WHOLE = Beat("script", None, "the whole script")


class Stopped(SystemExit):
    """Ends the script, for --stop."""


class Window:
    def __init__(self, options: Options, channel: Channel, locator: Locator, start_s: float) -> None:
        self.options, self.ledger, self.graphs = options, Ledger(start_s), Graphs()
        self.is_listening = self.is_open = True
        self.is_training = self.is_decoding = self.has_optimizer = self.ran_elsewhere = False
        self.has_processes = False
        self._channel, self._locator = channel, locator
        only: StepKind | None = "named" if options.names_code else options.step  # type: ignore[assignment]
        self._leads = Leads(only)
        self._stage: Stage = "skipping" if options.skip else "first"
        self._recording: Recording | None = None
        self._timed: Timed | None = None
        self._probing: Probing | None = None
        self._device = "cpu"  # of the last traced step
        self._pending: list[tuple[Turn, Step]] = []  # in the recording
        self._prompt: Turn | None = None  # the last turn, if it may have been generate()'s first
        self._got = self._tried = self._overflows = self._other_profilers = self._sent = 0
        self._recorded_from_s = self._totals_due_s = self._start_s = start_s
        self._full_at_s: float | None = None
        self._is_counting = True
        self._asides: list[Span] = []  # in the turns before the first step

    @contextmanager
    def working(self) -> Iterator[None]:
        """Our own time is no part of any step, and a fault of ours doesn't end the user's run."""
        start_s, was_listening, self.is_listening = perf_counter(), self.is_listening, False
        try:
            with signals_deferred():
                try:
                    yield
                except Exception as error:
                    was_listening = False
                    self._channel.send([Note(f"Ridgeline stopped watching the script: {first_line(error)}")])
                    self._drop()
        finally:
            self.is_listening = was_listening
            self.ledger.pause((start_s, perf_counter()))
            if self._timed:
                self._timed.restart_meter()

    @property
    def _is_recording(self) -> bool:
        return self._recording is not None and self._recording.is_on

    def here(self) -> Site:
        return self._locator.here()

    def look_away(self) -> None:
        if self._recording:
            self._recording.look_away()

    def look_back(self) -> None:
        if self._recording:
            self._recording.look_back()

    def prepare(self) -> None:
        """Before any step is known, everything is recorded, since the script may have no loop."""
        recording = self._recording
        if is_capturing():
            self.ledger.turn.oddity |= DISTURBED
        elif recording and recording.is_on and recording.misses_gpu:
            with self.working():
                recording.stop()
                recording.start()
        elif self._stage == "first" and not (self._leads.lead or self._is_recording) and self._overflows < 2:
            with self.working():
                self._record()

    def _record(self) -> None:
        if not (self._other_profilers or profiling.is_on()):
            self._recording = Recording(self._locator, self.graphs, self._overflow)
            self._recording.start()
            self._recorded_from_s, self._full_at_s = perf_counter(), None

    def _overflow(self) -> None:
        self._overflows, self._full_at_s = self._overflows + 1, perf_counter()
        with self.working():
            if self._recording:
                self._recording.stop()

    @never_compiled
    def give_way(self) -> None:
        """To a profiler of the script's own."""
        if self.is_listening:
            self._other_profilers = 1
            self.ledger.turn.oddity |= DISTURBED
            if self.is_open:
                with self.working():
                    self._channel.send([Note(caveats.OWN_PROFILER)])
                    if self._probing:
                        self._probing.stop()
                    if self._recording and self._recording.is_on:
                        self._full_at_s = perf_counter()
                        self._recording.stop()

    def way_is_free(self) -> None:
        if self.is_listening:
            self._other_profilers = 0
            self.ledger.turn.oddity |= DISTURBED

    @contextmanager
    def forking(self) -> Iterator[None]:
        """A child would inherit the profiler, and record for ever."""
        if self.is_listening and self._probing:
            with self.working():
                self._probing.stop()
        if not (self.is_listening and (recording := self._recording) and recording.is_on):
            yield
            return
        with self.working():
            recording.stop()
        yield
        if self.is_listening:
            with self.working():
                recording.start()

    def forked(self) -> None:
        self.is_listening = False
        if self._timed:
            self._timed.stop()

    def stop_counting(self) -> bool:
        if self._is_counting and self._is_reported():
            self._is_counting = False
            self._send_totals("running")
        return not self._is_counting

    @never_compiled
    def hear(self, beat: Beat, prompt_s: float | None = None) -> None:
        if is_capturing():  # nothing runs, and we mustn't wait for the GPU
            self.ledger.turn.oddity |= DISTURBED
            return
        now_s, lead = perf_counter(), self._leads.lead
        is_prefill = self.is_decoding and beat.kind == "module" and lead is not None and beat.key == lead.key
        if not (event := "step" if is_prefill else self._leads.hear(beat)):
            return
        is_traced = self._is_recording or self._probing is not None
        turn = self.ledger.end_turn(now_s, is_first=event == "lead", is_prefill=is_prefill, is_traced=is_traced)
        turn.prompt_s, before, self._prompt = prompt_s, self._prompt, turn if prompt_s else None
        if event == "lead":
            with self.working():
                self._begin(beat, before, turn)
        elif self.is_open and event == "unlike":
            with self.working():
                self._leave_stage()
                self._enter("done")
            self._report()
        elif self.is_open:
            self._advance(turn, is_prefill)
            self.ledger.spent_in_hook(now_s, perf_counter())
        elif now_s > self._totals_due_s:
            with self.working():
                self._send_totals("running")

    def _begin(self, lead: Beat, prompt: Turn | None, turn: Turn) -> None:
        self.is_training, self.is_decoding = lead.kind in ("backward", "optimizer", "named"), lead.kind == "decode"
        self.is_open = self._is_counting = True
        self._pending, self._overflows = [], 0
        self._asides += () if self._sent else turn.apart()
        is_recorded = self._is_recording
        self._channel.send([Began(lead.kind)])
        if self.is_decoding and prompt:
            self.ledger.add_prefill((prefill := _prefill(prompt)).time_s)
            if is_recorded and prefill.span[0] >= self._recorded_from_s:
                self._pending = [(prompt, prefill), (turn, turn.step()._replace(oddity=UNUSUAL))]
        if is_recorded and self._recording and not self._recording.misses_gpu:
            self._stage, self._got, self._tried = "first", 0, 0
            self._recording.take_census(turn.end_s)
            self._recording.allow_another_step()
        else:
            self._leave_stage()
            self._enter("skipping" if self.options.skip > 1 else "first")
        self._send_totals("running")

    def _advance(self, turn: Turn, is_prefill: bool) -> None:
        turn.oddity |= DISTURBED * self._other_profilers
        step = _prefill(turn) if is_prefill else turn.step()
        if self._timed:
            self._timed.add(turn, step)
        elif self._probing:
            self._probing.add(turn, is_ordinary=not (step.oddity or is_prefill))
        elif self._recording and self._recording.is_on:
            self._pending.append((turn, step))
            with self.working():
                self._recording.take_census(turn.end_s)
                self._recording.allow_another_step()
        if not is_prefill and not self._other_profilers:
            self._tried += 1
            is_seen = self._timed or self._probing or (self._pending and self._pending[-1][0] is turn)
            self._got += step.oddity < UNUSUAL and bool(is_seen)
        if not is_prefill and ((is_last := self._is_last_of_ranks()) or self._is_stage_over()):
            with self.working():
                self._leave_stage()
                self._enter("done" if is_last else NEXT[self._stage])
            if self._stage == "done" and self._is_reported():
                self._report()
        elif self._timed and perf_counter() > self._timed.taken_s + SEND_EVERY_S:
            with self.working():
                self._channel.send(self._timed.take())
                self._send_totals("running")
        elif self._stage in ("first", "traced") and not self._is_recording:
            with self.working():
                self._leave_stage()
                self._record()

    def _is_last_of_ranks(self) -> bool:
        """By the count alone. A rank that paused or stopped a step before the others would leave them stuck."""
        steps = max(1, self.options.skip) + sum(WANTED.values()) + (self.options.steps or RANKS_TIMED)
        return self.ledger.steps >= steps and ranks.keep_in_step()

    def _is_stage_over(self) -> bool:
        if self._stage == "skipping":
            return self.ledger.steps >= self.options.skip
        if self._stage != "late":
            is_hopeless = self._overflows >= 2 and not self._timed
            return self._got >= WANTED[self._stage] or self._tried >= WANTED[self._stage] + SPARE or is_hopeless
        if ranks.keep_in_step():
            return False
        wanted = self.options.steps
        return self._tried >= wanted if wanted else self._timed is not None and self._timed.has_enough()

    def _leave_stage(self) -> None:
        recording, timed, probing, pending = self._recording, self._timed, self._probing, self._pending
        self._drop()
        if probing:
            self._channel.send(probing.result())
        if timed:
            self._channel.send(timed.take())
        if recording and pending:
            self._channel.send(recording.cut(pending, is_first=self._stage == "first"))
            self._sent, self._device = self._sent + 1, recording.device

    def _drop(self) -> None:
        running: tuple[Timed | Probing | Recording | None, ...] = self._timed, self._probing, self._recording
        self._recording, self._timed, self._probing, self._pending = None, None, None, []
        for each in filter(None, running):
            each.stop()

    def _enter(self, stage: Stage) -> None:
        is_free = not (self._overflows >= 2 or self._other_profilers or profiling.is_on())
        if stage == "probed" and not (is_free and self._device.startswith("cuda")):
            stage = "late"
        self._stage, self._got, self._tried = stage, 0, 0
        self._send_totals("running")
        if stage in ("first", "traced") and self._overflows < 2:
            self._record()
        elif stage == "probed":
            self._probing = Probing(self._locator)
        elif stage in ("early", "late"):
            self._timed = Timed(self._locator, lambda: self.is_listening, self._device, is_late=stage == "late")
        elif stage == "done":
            self.is_open, self._leads.is_settled = False, True

    def _is_reported(self) -> bool:
        """Not if a truer step is likely to come: after a first evaluation, or after transforms that are modules."""
        if self.options.step or not (lead := self._leads.lead):
            return True
        return lead.kind == "optimizer" or not (self.has_optimizer or (lead.kind == "module" and not lead.size))

    def _report(self) -> None:
        if not self.options.stop:
            with self.working():
                self._send_notes()
            start_s = perf_counter()
            self._channel.report(Report(is_final=False))
            self.ledger.pause((min(start_s, self.ledger.turn.start_s), perf_counter()))
        elif self.is_listening:
            raise Stopped(0)

    def _send_notes(self) -> None:
        skipped = caveats.SKIPPED.format(self.ledger.steps)
        notes = {caveats.TOO_LONG: self._overflows >= 2, caveats.ELSEWHERE: self.ran_elsewhere}
        notes[skipped] = self._stage == "skipping" or 0 < self.ledger.steps <= self.options.skip
        if not self._leads.lead and self._stage == "first":
            is_blind = not (self._recorded_from_s > self._start_s or self._other_profilers or self.has_processes)
            notes |= {caveats.PROCESSES: self.has_processes, caveats.NEVER_BEGAN: is_blind}
        self._channel.send(Note(text) for text, applies in notes.items() if applies)

    def _send_totals(self, ending: Ending) -> None:
        ledger, now_s = self.ledger, perf_counter()
        self._totals_due_s = now_s + max(1.0, (now_s - self._start_s) / 20)
        run = ledger.summary(self._leads.lead or WHOLE, now_s, ending, self._leads.missed, is_counted=self._is_counting)
        sites, gpus = (ledger.save_site, ledger.graded_site), os.environ.get("CUDA_VISIBLE_DEVICES")
        self._channel.send(ranks.place())
        self._channel.send([Totals(run, ledger.saves, ledger.save_s, *sites, dict(self._locator.paths), gpus)])

    def finish(self, ending: Ending) -> None:
        end_s = perf_counter()
        self.ledger.wake()
        if self.is_listening:
            with self.working():
                if self._recording and not self._pending and not self._sent:
                    self._send_whole(self._recording, self._full_at_s or end_s)
                self._leave_stage()
                self._send_notes()
        with signals_deferred():
            if self._is_counting:
                self._send_totals(ending)
            else:
                self._channel.send([Note(caveats.UNCOUNTED.format(self.ledger.steps))])
        self.is_listening = False
        self._channel.report(Report(is_final=True, ending=ending))

    def _send_whole(self, recording: Recording, end_s: float) -> None:
        """As one step, since none came twice."""
        recording.stop()
        recording.take_census(end_s)
        whole = Turn(self._recorded_from_s, end_s, pauses=[*self._asides, *self.ledger.turn.apart()])
        whole.pauses = [(a, min(b, end_s)) for a, b in (*whole.pauses, *recording.imports) if a < end_s]
        self._channel.send([Began("script"), *recording.cut([(whole, whole.step())], is_first=True)])
        if self._overflows:
            self._channel.send([Note(caveats.PARTIAL)])
        if self.options.step not in (None, "script"):
            self._channel.send([Note(caveats.NOT_REPEATED.format(self.options.step))])


def _prefill(turn: Turn) -> Step:
    """From generate()'s first call of a module. What came before, such as tokenising, is the script's."""
    turn.start_s = max(turn.start_s, turn.prompt_s or 0)
    return turn.step(is_prefill=True)
