"""Chooses, among the things that a script does again and again, the one that ends a step."""

from collections import Counter
from typing import Literal, NamedTuple, get_args

from ridgeline.records.script import StepKind

RANKS = {kind: rank for rank, kind in enumerate(get_args(StepKind))}
SILENCE = 50  # beats of another optimizer or model, after which it has replaced the lead


class Beat(NamedTuple):
    kind: StepKind
    key: object
    name: str
    size: int = 0  # of a module, in parameters and buffers


class Leads:
    """With `only`, every other kind of beat is ignored."""

    def __init__(self, only: StepKind | None = None) -> None:
        self.lead: Beat | None = None
        self.is_settled = False  # from then on, only a stronger kind starts afresh
        self._only = only
        self._steps = self._silence = 0
        self._heard = Counter[object]()
        self._last_heard: dict[object, int] = {}  # at which of the lead's steps

    def hear(self, beat: Beat) -> Literal["step", "lead", None]:
        """Whether it ends a step, or becomes the lead and so starts the first."""
        if self._only and beat.kind != self._only:
            return None
        lead = self.lead
        if lead and beat.kind == lead.kind and (beat.key == lead.key or self._replaces(beat)):
            self._steps, self._silence = self._steps + 1, 0
            self._heard[beat.key] += not self.is_settled
            return "step"
        if lead and (RANKS[beat.kind] < RANKS[lead.kind] or (beat.kind == lead.kind and not self._outdoes(beat, lead))):
            return None
        if not lead or beat.kind != lead.kind:
            self._heard, self._last_heard = Counter([beat.key]), {}
        self._last_heard[beat.key] = self._steps
        self.lead, self.is_settled = beat, False
        return "lead"

    def _replaces(self, beat: Beat) -> bool:
        """As the next fold's model does. Its steps go on being counted."""
        self._silence += 1
        if is_replaced := self.is_settled and self._silence > SILENCE:
            self.lead = beat
        return is_replaced

    def _outdoes(self, beat: Beat, lead: Beat) -> bool:
        if self.is_settled:
            return False
        self._heard[beat.key] += 1
        if beat.kind == "optimizer":
            # A step is whole once every optimizer has had its turn: after the newest, or else after the rarest.
            since = self._steps - self._last_heard.get(beat.key, -2)
            self._last_heard[beat.key] = self._last_heard[lead.key] = self._steps
            return since > 1
        return self._weight(beat) > self._weight(lead)

    def _weight(self, beat: Beat) -> tuple[bool, bool, int]:
        """A model before a loss or a transform, one that is called again before one that isn't, and then the larger."""
        return beat.size > 0, self._heard[beat.key] > 1, beat.size
