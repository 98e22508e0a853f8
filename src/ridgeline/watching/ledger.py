"""Divides a script's time into steps, and keeps evaluation, checkpoints and compilation apart. It doesn't grow."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ridgeline.records import Site
from ridgeline.records.script import Ending, ScriptRun
from ridgeline.records.source import Span
from ridgeline.watching.leads import Beat
from ridgeline.watching.messages import Step

MORE = 1.5  # times the usual number of calls, as in a step that a GradScaler made wait for the next
MINOR = 0.1  # of the largest module's size: such a one's input may be no batch
HAS_ASIDE, UNUSUAL, DISTURBED = 1, 2, 4


class Batch(NamedTuple):
    samples: int | None
    tokens: int | None
    size: int  # of the module that got it
    has_grad: bool


def total_s(spans: Iterable[Span]) -> float:
    return sum(end_s - start_s for start_s, end_s in spans)


@dataclass(slots=True)
class Turn:
    """What happened between two beats."""

    start_s: float
    end_s: float = 0
    calls: int = 0  # of outermost modules, but for evaluation
    inferences: int = 0  # those without gradients
    inferring: Span | None = None
    evaluations: list[Span] = field(default_factory=list)
    saves: list[Span] = field(default_factory=list)
    compiles: list[Span] = field(default_factory=list)
    pauses: list[Span] = field(default_factory=list)  # our own
    batches: dict[object, Batch] = field(default_factory=dict)  # by module, and whether it recorded gradients
    callbacks: list[Span] = field(default_factory=list)  # at the ends of a rank's backward passes
    prompt_s: float | None = None  # when generate() began its first pass, if this turn ends with that one
    hooks_s: float = 0  # in our own, where that is measured
    oddity: int = 0

    def apart(self) -> list[Span]:
        """In order, and with no overlap."""
        spans: list[Span] = []
        for start_s, end_s in sorted((*self.evaluations, *self.saves, *self.compiles, *self.pauses)):
            start_s = max(start_s, spans[-1][1] if spans else self.start_s)
            if end_s > start_s:
                spans.append((start_s, end_s))
        return spans

    def fed(self, key: object, batch: Batch) -> None:
        if before := self.batches.get((key, batch.has_grad)):
            samples, tokens = (a and b and a + b for a, b in zip(before[:2], batch[:2], strict=True))
            batch = batch._replace(samples=samples, tokens=tokens)
        self.batches[key, batch.has_grad] = batch

    def step(self, *, is_prefill: bool = False) -> Step:
        batches = [each for each in self.batches.values() if each.has_grad] or [*self.batches.values()]
        main = [each for each in batches if each.size >= MINOR * max(other.size for other in batches)]
        # A GAN's discriminator sees real and fake batches, and its generator only one.
        samples, tokens, *_ = min(main, key=lambda each: each.samples or 0, default=(None, None))
        time_s = max(0.0, self.end_s - self.start_s - total_s(self.apart()) - self.hooks_s)
        return Step((self.start_s, self.end_s), time_s, self.oddity, samples, tokens, is_prefill)


@dataclass(slots=True)
class Doze:
    """Steps that are only counted, and are booked together."""

    source: object  # what ends one
    wake_s: float
    steps: int = 0
    last_s: float = 0  # when the last one ended


class Ledger:
    def __init__(self, start_s: float) -> None:
        self.turn = Turn(start_s)
        self.steps = self.saves = 0
        self.calm = 0  # ordinary steps in a row
        self.doze: Doze | None = None
        self.save_site: Site | None = None
        self.graded_site: Site | None = None
        self._start_s = start_s
        self._evaluation_s = self._checkpoint_s = self._compile_s = self._paused_s = 0.0
        self._steps_s = self._prefill_s = self._save_s = self._traced_s = 0.0
        self._traced = 0
        self._recent: deque[tuple[int, int]] = deque(maxlen=9)
        self._trained: set[object] = set()
        self._early: dict[object, Span] = {}  # calls before a model's training began, on a clock without our pauses
        # Models that ran without gradients before their first training call and in every step since, as an agent does.
        self._acting: dict[object, bool] = {}  # with whether it has in this turn
        self._evaluating: Span | None = None
        self._graded: tuple[float, Site | None] | None = None  # the last of those calls, if it recorded gradients

    def is_evaluation(self, weights: object, is_training: bool) -> bool:
        return not is_training and self.steps > 0 and weights in self._trained and weights not in self._acting

    def evaluated(self, span: Span, graded_site: Site | None) -> None:
        """A model that has been in training mode ran in evaluation mode."""
        before_s = self._evaluating[1] if self._evaluating else span[0]
        self._evaluating = (self._evaluating or span)[0], span[1]
        self._graded = (before_s, graded_site) if graded_site else None

    def called(self, weights: object, span: Span, is_training: bool, has_grad: bool) -> None:
        turn = self.turn
        turn.calls += 1
        if not has_grad:
            turn.inferences += 1
            if weights in self._acting:
                self._acting[weights] = True
            turn.inferring = (turn.inferring or span)[0], span[1]
            if not self._trained and len(self._early) < 100:
                net = span[0] - self._paused_s, span[1] - self._paused_s
                self._early[weights] = self._early.get(weights, net)[0], net[1]
        elif is_training:
            self._end_evaluation()
            if weights not in self._trained and len(self._trained) < 1000:
                self._trained.add(weights)
                self._acting |= {weights: True} if weights in self._early else {}
                self._evaluation_s += total_s([self._early.pop(weights, (0, 0))])

    def differentiated(self) -> None:
        """The last call was training after all, in a model that was left in evaluation mode."""
        if self._evaluating and self._graded:
            self._evaluating, self._graded = (self._evaluating[0], self._graded[0]), None
            self.turn.calls += 1
        self._end_evaluation()

    def _end_evaluation(self) -> None:
        if self._evaluating and self._evaluating[1] > self._evaluating[0]:
            self.turn.evaluations.append(self._evaluating)
            self.graded_site = self.graded_site or (self._graded[1] if self._graded else None)
        self._evaluating = self._graded = None

    def spent_in_hook(self, start_s: float, end_s: float) -> None:
        """Unless a pause has that time already."""
        turn = self.turn
        turn.hooks_s += end_s - max(start_s, turn.start_s, turn.pauses[-1][1] if turn.pauses else 0)

    def pause(self, span: Span) -> None:
        self._paused_s += span[1] - span[0]
        if span[0] <= self.turn.start_s:
            self.turn.start_s = span[1]
        else:
            self.turn.pauses.append(span)

    def end_turn(self, now_s: float, *, is_first: bool, is_prefill: bool = False, is_traced: bool = False) -> Turn:
        """The first turn of a lead is start-up, and so is everything before it."""
        if self._evaluating:
            self._end_evaluation()
        turn, self.turn = self.turn, Turn(now_s)
        turn.end_s = now_s
        if self._acting:
            self._acting = {weights: False for weights, has_run in self._acting.items() if has_run or is_first}
        if is_first:
            self.steps = self.saves = self._traced = 0
            self._steps_s = self._prefill_s = self._save_s = self._traced_s = 0.0
            self._recent.clear()
        elif not is_prefill:
            self._compare(turn)
        time_s = now_s - turn.start_s
        if turn.evaluations or turn.saves or turn.compiles or turn.pauses:
            time_s -= self._book_asides(turn)
        self.calm = 0 if turn.oddity else self.calm + 1
        if is_prefill:
            self._prefill_s += time_s
            return turn
        self.steps += 1
        if is_traced and not is_first:
            self._traced, self._traced_s = self._traced + 1, self._traced_s + time_s
        elif not is_first:
            self._steps_s += time_s
        return turn

    def wake(self) -> None:
        """In place of `end_turn`, for those in which nothing was heard."""
        turn, doze, self.doze, self.calm = self.turn, self.doze, None, 0
        if doze and doze.steps:
            self.steps += doze.steps
            self._steps_s += doze.last_s - turn.start_s - total_s(span for span in turn.pauses if span[0] < doze.last_s)
            turn.start_s, turn.pauses = doze.last_s, [span for span in turn.pauses if span[0] >= doze.last_s]

    def add_prefill(self, time_s: float) -> None:
        self._prefill_s += time_s

    def _compare(self, turn: Turn) -> None:
        """Calls without gradients are evaluation too, if most steps don't make them."""
        counts, recent = (turn.calls, turn.inferences), self._recent
        if recent and (counts != recent[-1] or counts != recent[0]):
            calls, inferences = sorted(recent)[(len(recent) - 1) // 2]
            # Rollouts differ in length, where evaluation stands out from steps that are alike.
            is_regular = not inferences or (len(recent) > 2 and len(set(recent)) <= 2)
            if is_regular and turn.inferring and MORE * inferences < turn.inferences < turn.calls:
                turn.evaluations.append(turn.inferring)
                turn.oddity |= UNUSUAL
            elif is_regular and turn.calls > MORE * calls:
                turn.oddity |= UNUSUAL
        recent.append(counts)

    def _asides_s(self, turn: Turn) -> tuple[float, float, float]:
        """Evaluation has what the others leave, since a model may be compiled or saved within it."""
        checkpoint_s, compile_s = total_s(turn.saves), total_s(turn.compiles)
        return (
            max(0.0, total_s(turn.apart()) - total_s(turn.pauses) - checkpoint_s - compile_s),
            checkpoint_s,
            compile_s,
        )

    def _book_asides(self, turn: Turn) -> float:
        evaluation_s, checkpoint_s, compile_s = self._asides_s(turn)
        self._evaluation_s += evaluation_s
        self._checkpoint_s += checkpoint_s
        self._compile_s += compile_s
        self.saves, self._save_s = self.saves + bool(turn.saves), self._save_s + checkpoint_s
        turn.oddity |= HAS_ASIDE * bool(turn.evaluations or turn.saves) | DISTURBED * bool(turn.compiles)
        return total_s(turn.apart())

    @property
    def save_s(self) -> float:
        return self._save_s

    @property
    def usual_s(self) -> float | None:
        plain = self.steps - 1 - self._traced
        return self._steps_s / plain if plain > 0 else None

    def summary(
        self, lead: Beat, now_s: float, ending: Ending, missed: int = 0, *, is_counted: bool = True
    ) -> ScriptRun:
        """`missed` steps weren't known for steps as they ended."""
        if ending != "running":
            self._end_evaluation()
        evaluation_s, checkpoint_s, compile_s = self._asides_s(self.turn)
        traced_s = min(self._traced_s, self._traced * (self.usual_s or self._traced_s))
        rest_s = max(0.0, now_s - self.turn.start_s - total_s(self.turn.apart()))
        parts = {
            "steps_s": self._steps_s + traced_s,
            "prefill_s": self._prefill_s,
            "evaluation_s": self._evaluation_s + evaluation_s,
            "checkpoint_s": self._checkpoint_s + checkpoint_s,
            "compile_s": self._compile_s + compile_s,
            "profiling_s": self._paused_s + self._traced_s - traced_s,
            "other_s": rest_s if self.steps else 0.0,
        }
        start_up_s = max(0.0, now_s - self._start_s - sum(parts.values()))
        wall_s = start_up_s + sum(parts.values())
        return ScriptRun(
            kind=lead.kind,
            step=lead.name,
            steps=self.steps + missed,
            is_counted=is_counted,
            ending=ending,
            wall_s=wall_s,
            start_up_s=start_up_s,
            **parts,
        )
