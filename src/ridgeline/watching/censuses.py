"""The censuses of a recording, which are taken as it starts and as each of its steps ends."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from torch import nn

from ridgeline.capture import census
from ridgeline.capture.stacks import Locator
from ridgeline.capture.tracks import Track
from ridgeline.records import Op, Site
from ridgeline.records.census import Around, Census
from ridgeline.records.source import Span


class Censuses:
    def __init__(self) -> None:
        self._taken: list[tuple[float, Census]] = []

    def take(self, at_s: float, named: Iterable[tuple[nn.Module, str]]) -> None:
        """Nothing of the script's has run since `at_s`."""
        with suppress(MemoryError):
            self._taken.append((at_s, census.take(named)))

    def around(self, span: Span, apart: Sequence[Span], *, follows: bool) -> Around:
        before = next((each for at_s, each in reversed(self._taken) if at_s <= span[0]), None)
        after = next((each for at_s, each in self._taken if at_s >= span[1]), None)
        return Around(before, after, follows, apart=tuple(apart))


def with_origins(around: Around, sessions: Sequence[Op], start_s: float, track: Track, locator: Locator) -> Around:
    """Finds the lines that made what is alive as a step starts, such as weights, in what was recorded before it."""
    alive = around.before.storages if around.before else {}
    blocks = (block for session in sessions for op in session.walk() for block in op.allocations)
    last = {block.storage: block for block in sorted(blocks, key=lambda block: block.at_s) if block.at_s < start_s}
    made = {at: Op("", b.at_s, b.at_s) for at, b in last.items() if at in alive and b.bytes >= alive[at].bytes}
    track.locate(Op("", start_s, start_s, children=list(made.values())), locator)
    return around._replace(origins=tuple((address, op.site or Site()) for address, op in made.items()))
