"""Chooses, among the things that a script does again and again, the one that ends a step."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from ridgeline.records.script import StepKind

RANKS = {kind: rank for rank, kind in enumerate(get_args(StepKind))}
BRIEF = 10  # steps. A lead that is replaced within so many may have been a warm-up,
MAX_RESTARTS = 2  # but not every one of a sweep's
MAX_OTHERS = 1000
# It ends a step; it becomes the lead and starts the first; or it ends a step unlike those before.
Event = Literal["step", "lead", "unlike"]


class Beat(NamedTuple):
    kind: StepKind
    key: object
    name: str
    size: int = 0  # in parameters and buffers


@dataclass(slots=True)
class _Other:
    at: int  # the lead's steps when it was last heard
    takes_turns: bool = False  # with the lead, and so isn't its successor


class Leads:
    """With `only`, every other kind of beat is ignored."""

    def __init__(self, only: StepKind | None = None) -> None:
        self.lead: Beat | None = None
        self.is_settled = False  # from then on, only a stronger kind starts afresh
        self.missed = 0  # steps that weren't known for steps as they ended: each successor's first
        self._only = only
        self._steps = self._led_from = self._restarts = 0
        self._is_repeated = False
        self._others: dict[object, _Other] = {}

    def hear(self, beat: Beat) -> Event | None:
        lead = self.lead
        if (self._only and beat.kind != self._only) or (lead and RANKS[beat.kind] < RANKS[lead.kind]):
            return None
        if not lead or beat.kind != lead.kind:
            self._others, self._restarts = {}, 0
            return self._begin(beat, is_repeated=False)
        if beat.key == lead.key:
            self._steps, self._is_repeated = self._steps + 1, True
            return "step"
        other = self._others.get(beat.key)
        since = self._steps - other.at if other else None
        if len(self._others) > MAX_OTHERS:
            self._others.clear()
        self._others[beat.key] = now = _Other(self._steps, bool(other and (other.takes_turns or since)))
        is_like = beat[2:] == lead[2:]
        if since == 0 and not now.takes_turns and self._is_repeated and (is_like or beat.kind == "optimizer"):
            return self._succeed(beat, is_like)
        if self.is_settled or not self._outdoes(beat, lead, since):
            return None
        self._others[lead.key] = _Other(self._steps, now.takes_turns)
        return self._begin(beat, is_repeated=other is not None)

    def _begin(self, beat: Beat, *, is_repeated: bool) -> Event:
        self.lead, self.is_settled, self.missed = beat, False, 0
        self._led_from, self._is_repeated = self._steps, is_repeated
        return "lead"

    def _succeed(self, beat: Beat, is_like: bool) -> Event:
        """As the next fold's optimizer does, or the next stage's."""
        del self._others[beat.key]
        is_early = not self.is_settled and self._steps - self._led_from < BRIEF and self._restarts < MAX_RESTARTS
        if is_early and not is_like:
            self._restarts += 1
            return self._begin(beat, is_repeated=True)
        self.lead, self._steps, self.missed = beat, self._steps + 1, self.missed + 1
        return "step" if is_like else "unlike"

    def _outdoes(self, beat: Beat, lead: Beat, since: int | None) -> bool:
        """`since` is how many steps ago it was last heard."""
        if beat.kind == "optimizer":
            # A step is whole once every optimizer has had its turn: after the last of a round, or after the rarest.
            return since > 1 if since is not None else not self._is_repeated
        # A model before a loss or a transform, one that is called again before one that isn't, and then the larger.
        return (beat.size > 0, since is not None, beat.size) > (lead.size > 0, self._is_repeated, lead.size)
