"""What was seen of a script's steps, and which of them describe its run."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ridgeline import units
from ridgeline.records import Hardware, Site
from ridgeline.records.script import StepKind
from ridgeline.records.source import Leaf, Spent
from ridgeline.roofline.company import Summary
from ridgeline.watching.messages import WAITING, Place, PlainStep, Probe, Totals, TracedStep, WorkerSamples

S = TypeVar("S", PlainStep, TracedStep)
FEW = 3
MINOR = 0.15  # of the time
LONE_STALL = 3  # times the median


@dataclass
class Seen:
    """Of one kind of step."""

    kind: StepKind
    traced: list[TracedStep] = field(default_factory=list)
    plain: list[PlainStep] = field(default_factory=list)
    workers: list[WorkerSamples] = field(default_factory=list)
    totals: Totals | None = None
    hardware: Hardware | None = None  # once it has been measured
    probe: Probe | None = None
    place: Place | None = None
    summary: Summary | None = None  # for the other ranks, once a profile has been made


def _usual_size(seen: Seen) -> int | None:
    """The batch size that holds most of the samples, if such a step was traced. Otherwise that of most steps."""
    sizes = Counter(each.step.samples for kind in (seen.traced, seen.plain) for each in kind)
    samples = Counter({size: size * count for size, count in sizes.items() if size})
    traced = {each.step.samples for each in seen.traced}
    heavy = (size for size in samples if samples[size] > samples.total() / 2 and size in traced and None not in sizes)
    return next(heavy, None) or next((size for size, count in sizes.items() if count > sizes.total() / 2), None)


def other_sizes(seen: Seen) -> Iterator[str]:
    """A note, unless they are only an epoch's smaller last batch."""
    steps = [each.step for each in seen.plain if each.step.samples and not (each.step.is_prefill or each.step.oddity)]
    usual, all_s, sizes = _usual_size(seen), sum(step.time_s for step in steps), [step.samples or 0 for step in steps]
    others_s = sum(step.time_s for step in steps if step.samples != usual)
    if len(set(sizes)) > 1 and all_s and (others_s > MINOR * all_s or max(sizes) > (usual or 0)):
        which = f"is on those of {usual:,}" if usual else "has their mean time, and the ops of one"
        yield (
            f"Steps have {min(sizes):,} to {max(sizes):,} samples, and the report {which}. Over all sizes, a step "
            f"takes {units.seconds(all_s / len(steps))}, at {units.token_rate(sum(sizes) / all_s)} samples a second."
        )


def _ordinary(steps: Sequence[S], seen: Seen, is_prefill: bool) -> list[S]:
    usual = _usual_size(seen)

    def oddity(each: S) -> tuple[bool, int]:
        return usual is not None and each.step.samples != usual, each.step.oddity

    alike = [each for each in steps if each.step.is_prefill == is_prefill]
    least = min(map(oddity, alike), default=None)
    return [each for each in alike if oddity(each) == least]


def _steady(steps: Sequence[PlainStep]) -> list[PlainStep]:
    """A loader's workers get ahead during our pauses, so the steps right after one are too quick."""
    late = [each for each in steps if each.is_late]
    kept = late[len(late) // 3 :] if len(late) >= FEW else list(steps)
    usual_s = statistics.median(each.step.time_s for each in kept) if kept else 0
    stalls = [each for each in kept if each.step.time_s > LONE_STALL * usual_s]
    return [each for each in kept if len(stalls) != 1 or each is not stalls[0]]


def chosen_steps(seen: Seen, is_prefill: bool) -> tuple[list[TracedStep], list[PlainStep]]:
    traced, plain = _ordinary(seen.traced, seen, is_prefill), _steady(_ordinary(seen.plain, seen, is_prefill))
    traced = [each for each in traced if not each.is_first] or traced
    if traced and len({each.step.samples for each in plain} - {traced[-1].step.samples}) == len(plain) == 1:
        plain = []  # the only one is of another size
    if is_prefill and traced:  # prompts differ in length
        traced = traced[-1:]
        plain = [each for each in plain if each.step.tokens == traced[0].step.tokens]
    return traced, plain


def in_workers(spent: Sequence[Spent], workers: Sequence[WorkerSamples]) -> list[Spent]:
    """Gives the time that the script waits for them to the lines that they were busy on."""
    busy = defaultdict[Site, float](float)
    for site, time_s in (pair for each in workers for pair in each.spent):
        busy[site] += time_s
    moved = defaultdict[tuple[Site, Leaf], float](float)
    for (site, leaf), time_s in (item for each in spent for item in each.items()):
        is_waiting = busy and site.phase == "data" and site.library == "torch" and leaf[0] in WAITING
        for theirs, their_s in busy.items() if is_waiting else ((site, 1.0),):
            whose = theirs._replace(frames=(*site.frames, *theirs.frames), phase="data") if is_waiting else site
            moved[whose, leaf] += time_s * their_s / (sum(busy.values()) if is_waiting else 1)
    return [moved]
