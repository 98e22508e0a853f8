"""One run of `tune`: profile, try each candidate, try the winners together, and time the best again."""

import gc
import math
from collections.abc import Sequence

import torch
from msgspec.structs import replace

from ridgeline import timing, units
from ridgeline.errors import UserCodeError, first_line
from ridgeline.hardware import interference
from ridgeline.progress import stage
from ridgeline.records import Profile, Samples
from ridgeline.records.tuning import Trial, Tuning
from ridgeline.timing.comparison import speedups
from ridgeline.tuning import candidates, racing
from ridgeline.tuning.candidates import COMPILE, LOSSY, Candidate
from ridgeline.tuning.checking import Checker
from ridgeline.tuning.subject import Subject, subject_of
from ridgeline.tuning.variants import Variant

RACE_S = 8.0  # is enough for one, if six rounds fit in it
USUAL_TOLERANCE = 1e-3  # a stricter one is kept to the letter
ROUNDS_ITSELF = "The model has 16 bits, so a candidate that adds no rounding of its own passes up to {:.2g}."
BUSY = "Other programs were using the cores, which favours fewer threads. Run it again when they are idle."
DROPOUT = "the model is in training mode, where dropout may draw other numbers. Call model.eval() first"


def _cause(error: BaseException) -> str:
    cause = error.__cause__ if isinstance(error, UserCodeError) and error.__cause__ else error
    return f"{type(cause).__name__}: {first_line(cause)}"


def _own_rounding(subject: Subject) -> float:
    """A 16-bit model's outputs move this much with any change in the order of its sums, even towards the exact ones."""
    dtypes = {p.dtype for model in subject.models for p in model.parameters()} & {torch.bfloat16, torch.float16}
    return max((4 * torch.finfo(dtype).eps for dtype in dtypes), default=0)


class _Session:
    def __init__(self, subject: Subject, profile: Profile, tolerance: float, budget_s: float) -> None:
        self._deadline = timing.clock() + budget_s
        self._subject, self._tolerance, self._step_s = subject, tolerance, profile.wall_s
        self.own_rounding = _own_rounding(subject) if tolerance >= USUAL_TOLERANCE else 0
        self._race_s = min(RACE_S, budget_s / 12)
        self._plain, self._trains = Variant(subject), candidates.trains(profile)
        self.checker = Checker(subject, trains=self._trains)
        self.winners: list[tuple[Trial, Variant]] = []

    @property
    def left_s(self) -> float:
        return self._deadline - timing.clock()

    def _race(self, *variants: Variant) -> list[Samples]:
        enough_s = self._race_s * (1 + len(variants)) / 2
        return racing.race([self._plain, *variants], self._step_s, enough_s=enough_s, max_s=self.left_s)

    def attempt(self, chosen: Sequence[Candidate], why: str) -> Trial:
        gc.collect()  # the last loser's packed weights
        variant, lossy = Variant(self._subject, chosen), any(candidate.name in LOSSY for candidate in chosen)
        trial = Trial(names=[candidate.label for candidate in chosen], why=why, code=variant.code())
        # What is kept back times this one, and then the best again.
        race_s = max(self._race_s, 2 * racing.MIN_ROUNDS * self._step_s)
        allowed_s = self.left_s - min(2 * race_s, self.left_s / 3)
        try:
            if self.left_s < 6 * self._step_s:
                raise racing.OutOfTime
            stage(f"Trying {trial.name}, setting it up")
            with racing.time_limit(allowed_s):
                trial.setup_s = timing.once(lambda: self._warm_up(variant))
                trial.error = self.checker.error(variant, lossy=lossy)
            stage(f"Trying {trial.name}, timing it")
            trial.speedup = racing.speedup(speedups(*self._race(variant)))
        except racing.OutOfTime:
            trial.verdict, trial.detail = "out of time", "raise --budget, or try it alone with --only"
        except Exception as error:
            trial.verdict, trial.detail = "failed", _cause(error)
        else:
            self._judge(trial, lossy=lossy)
            self.winners += [(trial, variant)] if trial.verdict == "faster" else []
        return trial

    def _warm_up(self, variant: Variant) -> None:
        variant.build()
        with variant.applied():
            variant.run()
            if any(candidate.name == COMPILE for candidate in variant.candidates):
                variant.run()  # sizes that have changed compile once more

    def _judge(self, trial: Trial, *, lossy: bool) -> None:
        assert trial.speedup
        trial.verdict = racing.verdict(trial.speedup)
        allowed = max(self._tolerance, 0 if lossy else self.own_rounding)
        if trial.error == math.inf:
            trial.verdict, trial.error, trial.detail = "inexact", None, "shapes, integers or NaNs in its output differ"
        elif (trial.error or 0) > allowed and (trial.verdict == "faster" or not lossy):
            trial.verdict, trial.detail = "inexact", f"--tolerance {1.1 * (trial.error or 0):.2g} would allow it"
            if not lossy and not self._trains and any(model.training for model in self._subject.models):
                trial.detail = DROPOUT
        elif trial.error is None and lossy and trial.verdict == "faster":
            trial.verdict, trial.detail = "inexact", "it rounds, and no output shows by how much"
        elif trial.speedup.low is None and trial.verdict == "too noisy":
            trial.detail = f"the budget left time for only {units.plural(len(trial.speedup.ratios), 'round')}"

    def _ranked(self) -> list[tuple[Trial, Variant]]:
        return sorted(self.winners, key=lambda winner: -(winner[0].speedup.median if winner[0].speedup else 0))

    def combine(self) -> list[Trial]:
        """Adds each group's winner to the best so far, so that one which spoils the rest is dropped again."""
        best: dict[str, Candidate] = {}
        for _, variant in self._ranked():
            best.setdefault(variant.candidates[0].group, variant.candidates[0])
        trials = []
        for candidate in sorted(best.values(), key=lambda each: each.name == COMPILE):  # it may not fit the budget
            if candidate not in (leading := self._ranked()[0][1].candidates):
                trials.append(self.attempt([*leading, candidate], "each was faster alone"))
        return trials

    def confirm(self) -> tuple[Trial | None, str | None]:
        """The best of several noisy figures flatters, so the two best run again. The simpler one wins a tie."""
        finalists = sorted(self._ranked()[:2], key=lambda w: (COMPILE in w[0].names, len(w[0].names)))
        if not finalists:
            return None, None
        stage("Timing the best again")
        try:
            plain, *times = self._race(*(variant for _, variant in finalists))
        except Exception as error:
            return None, f"Nothing is recommended, because timing the best again failed with {_cause(error)}"
        if len(plain.times_s) < racing.MIN_ROUNDS:
            return self._ranked()[0][0], "The budget left no time to confirm the best, whose figure may flatter it."
        ahead = racing.speedup(speedups(times[0], times[-1])).median >= racing.WORTHWHILE
        trial, found = finalists[-ahead][0], racing.speedup(speedups(plain, times[-ahead]))
        if racing.verdict(found) == "too noisy" and found.median >= racing.WORTHWHILE and trial.speedup:
            found = racing.speedup([*trial.speedup.ratios, *found.ratios])
        if racing.verdict(found) != "faster":
            return None, f"{trial.name} won at first, but was {found.median:.2f}x when timed again: not clearly faster."
        return replace(trial, speedup=found), None


def tune(step: timing.Step, profile: Profile, *, budget_s: float, tolerance: float, only: Sequence[str] = ()) -> Tuning:
    """`only` names candidates to try whatever the profile says."""
    start, watch, threads = timing.clock(), interference.Watch(), torch.get_num_threads()
    stage("Finding its models and outputs")
    gpu = "cuda" if torch.cuda.is_available() else "mps"
    subject = subject_of(step, "cpu" if candidates.on_cpu(profile) else gpu, trains=candidates.trains(profile))
    session, trials = _Session(subject, profile, tolerance, budget_s - (timing.clock() - start)), []
    found = list(candidates.from_profile(profile, threads, bool(subject.models), subject.idle_gradients))
    for candidate in found:
        if candidate.possible and (change := subject.ruled_out.get(candidate.name)):
            candidate = candidate._replace(why=change, promising=False, possible=False)
        if not only or candidate.name in only:
            tried = candidate.possible if only else candidate.promising
            skipped = Trial(names=[candidate.label], why=candidate.why)
            trials.append(session.attempt([candidate], candidate.why) if tried else skipped)
    trials += [Trial(names=[name], why="it doesn't apply here") for name in only if all(c.name != name for c in found)]
    together = session.combine()
    best, doubt = session.confirm()
    notes = [session.checker.note, doubt, BUSY if watch.busy(threads) else None]
    if session.own_rounding > tolerance:
        notes.append(ROUNDS_ITSELF.format(session.own_rounding))
    if best and len(subject.models) > 1 and any(line.startswith("model") for line in best.code):
        kinds = units.listing([type(model).__name__ for model in subject.models], most=4)
        notes.append(f"The step calls several modules, and each was changed: {kinds}.")
    return Tuning(
        name=profile.name,
        hardware=profile.hardware.title if profile.hardware else "",
        wall_s=profile.wall_s,
        tolerance=tolerance,
        budget_s=budget_s,
        elapsed_s=timing.clock() - start,
        candidates=trials,
        together=together,
        best=best,
        notes=list(filter(None, notes)),
    )
