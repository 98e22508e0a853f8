"""A kind of finding is one decorated function: it detects the cause, words the advice and names the chapter."""

from collections.abc import Callable, Collection, Iterable
from typing import Literal, NamedTuple

from ridgeline.records import Site
from ridgeline.records.chapters import CHAPTERS, Chapter
from ridgeline.roofline.evidence import Evidence, Rows

NO_FLOOR = "no floor"  # in place of a chapter: work that isn't costed is nothing to learn from
MISTAKE = (
    0.4  # the least that one with memory weighs, as a share of the step: it can end a longer run or a larger batch
)


# Time that is no row's own: with no op running, in other ranks' waits, in saving checkpoints, or spread over all ops.
Outside = Literal["idle", "waits", "saves", "ops"]


class Held(NamedTuple):
    """The memory at stake."""

    bytes: int | None
    share: float  # of the peak, or of what that will have grown to
    is_mistake: bool  # nobody means to do this, as they may mean to collect outputs

    @property
    def weight(self) -> float:
        return max(self.share, MISTAKE * self.is_mistake)


class Cause(NamedTuple):
    """What a detector saw. It becomes a finding if enough time is at stake, or if it holds memory."""

    title: str
    detail: str
    advice: str
    rows: Rows = Rows({})
    at_stake_s: float | None = None  # by default, what its rows take above their floors
    site: Site | None = None  # by default, the line with most of its rows' time
    python: Collection[Site] = ()  # the parts of the time between ops that it explains
    held: Held | None = None
    outside: Outside | None = None  # where the time at stake was seen, besides its rows and its Python
    is_settled: bool = False  # its rows are explained, even if too little is at stake to say so


Detector = Callable[[Evidence], Iterable[Cause]]


class Kind(NamedTuple):
    name: str
    detect: Detector
    chapter: Chapter | None
    suggests_fix: bool


KINDS: dict[str, Kind] = {}


def kind(name: str, *, chapter: str, suggests_fix: bool = True) -> Callable[[Detector], Kind]:
    """`chapter` is a slug, as in `records.chapters`."""
    chapters = {each.slug: each for each in CHAPTERS.values()} | {NO_FLOOR: None}
    if chapter not in chapters:
        raise ValueError(f"The finding {name!r} names no chapter of the book. Choose from {', '.join(chapters)}.")
    if name in KINDS:
        raise ValueError(f"There is a kind of finding named {name!r} already.")
    return lambda detect: KINDS.setdefault(name, Kind(name, detect, chapters[chapter], suggests_fix))
