"""The verdict on two versions that took turns. Drift cancels within a round, so nothing has to be allowed for it."""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ridgeline import units
from ridgeline.diffing import drift, memory, noise, notes, work
from ridgeline.diffing.changes import Changes
from ridgeline.diffing.comparison import CROWDED, steady
from ridgeline.diffing.pairing import Pair, has_one_step, pair
from ridgeline.records import Diff, Profile
from ridgeline.records.diff import Basis, Measure, Run, Turns, Verdict
from ridgeline.timing.comparison import MEDIAN_OVER_MEAN, Estimate, Ratio, robust_sigma

TICK_S = 1e-9  # a coarse clock can read 0
MIN_PAIRS = 4  # before an early end: a few processes in a row can have the same luck
MAX_LUCK = 2.0  # between two processes of the same code
ROWS_ALLOWANCE = 0.05  # by which a kind of row may drift apart from the whole step


class Turn(NamedTuple):
    calls: int
    typical_s: float
    mean_s: float


class Round(NamedTuple):
    old: Turn
    new: Turn


Pairs = Sequence[Sequence[Round]]  # the rounds of each pair of processes


def _typical(rounds: Sequence[Round]) -> Estimate:
    logs = [math.log(max(new.typical_s, TICK_S) / max(old.typical_s, TICK_S)) for old, new in rounds]
    sigma = robust_sigma(logs) if len(logs) >= 8 else statistics.stdev(logs)
    return Estimate.of(statistics.median(logs), MEDIAN_OVER_MEAN * sigma, len(logs))


def _mean(rounds: Sequence[Round]) -> Estimate:
    """The ratio of all the time that each took, with the delta method's error."""
    old_s, new_s = ([max(turn.calls * turn.mean_s, TICK_S) for turn in side] for side in zip(*rounds, strict=True))
    before_s, after_s = statistics.fmean(old_s), statistics.fmean(new_s)
    residues = [new / after_s - old / before_s for old, new in zip(old_s, new_s, strict=True)]
    return Estimate.of(math.log(after_s / before_s), statistics.stdev(residues), len(rounds))


def _ratios(pairs: Pairs, *, early: bool) -> tuple[Ratio, Ratio]:
    typical, mean = (Ratio.of_processes(list(map(measure, pairs)), early=early) for measure in (_typical, _mean))
    return typical, mean


def _decide(typical: Ratio, mean: Ratio, threshold: float) -> tuple[Verdict, Basis]:
    said, of_mean = typical.verdict(threshold), mean.verdict(threshold)
    if said != of_mean and of_mean in ("slower", "faster"):
        return of_mean, "mean"
    if said == "faster" and mean.value >= 1 / (1 + threshold):  # the work may only have moved into a few calls
        return ("too noisy" if mean.value > 1 + threshold else "unchanged"), "typical"
    # A mean that may have risen must not be called no change, even if it can't be called a slowdown.
    if said == "unchanged" and mean.value > 1 + threshold:
        return "too noisy", "mean"
    return (of_mean if said == "too noisy" and typical.value <= 1 + threshold else said), "typical"


def is_settled(pairs: Pairs, threshold: float) -> bool:
    """Whether more processes are unlikely to change the verdict."""
    if len(pairs) < MIN_PAIRS:
        return False
    typical, mean = _ratios(pairs, early=True)
    if typical.is_settled(threshold) and typical.verdict(threshold) == "slower":
        return True
    return mean.is_settled(threshold) and (mean.verdict(threshold) != "unchanged" or typical.is_settled(threshold))


def needs_confirming(pairs: Pairs, threshold: float) -> bool:
    """Whether it rests on one pair, whose luck could be all of the change."""
    if len(pairs) > 1:
        return False
    typical, mean = _ratios(pairs, early=False)
    return _decide(typical, mean, threshold)[0] in ("slower", "faster") and 1 / MAX_LUCK < mean.value < MAX_LUCK


def _changes(old: Profile, new: Profile, layers: Pair, ratio: float) -> Changes:
    """The profiles come from one pair of processes, whose luck and drift show against the ratio of all the turns."""
    luck = new.samples.median_s / (old.samples.median_s or math.inf) / ratio or 1.0
    common = drift.common(layers.old.time_s, layers.new.time_s, layers.kind)
    shown = common.clip(min(1.0, luck), max(1.0, luck))
    believed = np.where(np.abs(common / shown - 1) < ROWS_ALLOWANCE, common, shown)
    samples_s = [steady(old, layers.old, layers)[0], steady(new, layers.new, layers)[0]]
    return Changes(layers, layers.old.time_s * believed[layers.kind], samples_s, 2 * _crowding(old, new))


def _crowding(old: Profile, new: Profile) -> float:
    """By how much other programs lengthened the profiled steps, if a long op may have waited even at its best."""
    share = max(map(noise.disturbed_share, (old, new)))
    return share / (1 - share) if share > CROWDED else 0.0


def compare(
    pairs: Pairs,
    profiles: Sequence[Profile],
    names: tuple[str, str],
    *,
    threshold: float,
    memory_threshold: float | None = None,
    elapsed_s: float,
    more_notes: Sequence[str] = (),
) -> Diff:
    """The verdict is the turns'. The profiles give the rows, the kernels' time and the memory."""
    old, new = profiles
    layers, settled = pair(old, new), is_settled(pairs, threshold)
    typical, mean = _ratios(pairs, early=settled)
    verdict, basis = _decide(typical, mean, threshold)
    kernels = work.compare(old, new, layers, threshold)
    if verdict != "slower" and kernels and kernels.slower and mean.verdict(threshold) != "faster":
        verdict, basis = "slower", "work"
    rounds = [each for rounds in pairs for each in rounds]
    runs, means_s = [], []
    for name, profile, side in zip(names, profiles, zip(*rounds, strict=True), strict=True):
        calls = sum(turn.calls for turn in side)
        step_s = max(statistics.median(turn.typical_s for turn in side), TICK_S)
        runs.append(Run(name, profile.hardware.title if profile.hardware else None, step_s, calls))
        means_s.append(max(sum(turn.calls * turn.mean_s for turn in side) / calls, TICK_S))
    ratio = runs[1].step_s / runs[0].step_s
    turns = Turns(
        pairs=len(pairs),
        rounds=len(rounds),
        ratios=[math.exp(_typical(rounds).log) for rounds in pairs],
        settled=settled,
        elapsed_s=elapsed_s,
    )
    return Diff(
        verdict=verdict,
        basis=basis,
        ratio=ratio,
        drift=ratio / typical.value,
        adjusted_ratio=typical.value,
        low=typical.low,
        high=typical.high,
        threshold=threshold,
        mean=Measure(
            old_s=means_s[0],
            new_s=means_s[1],
            ratio=means_s[1] / means_s[0],
            adjusted_ratio=mean.value,
            low=mean.low,
            slower=mean.verdict(threshold) == "slower",
        ),
        work=kernels,
        memory=memory.compare(old, new, memory_threshold),
        turns=turns,
        old=runs[0],
        new=runs[1],
        modules=(changes := _changes(old, new, layers, typical.value)).modules(),
        rows=changes.rows(),
        notes=[*_notes(old, new, verdict, basis, turns), *more_notes, *notes.about_set_up(old, new)],
    )


def _notes(old: Profile, new: Profile, verdict: Verdict, basis: Basis, turns: Turns) -> Iterator[str]:
    if (verdict, basis) == ("slower", "mean"):
        yield notes.slow_steps(new)
    if has_one_step(old, new):
        yield "The step is slow, so the rows and peak memory are of one call each. A higher --budget gives more."
    if _crowding(old, new):
        yield "Other programs had the cores during the profiles, so only the rows that changed most are listed."
    if verdict == "too noisy":
        yield (
            f"There was time for {units.plural(turns.pairs, 'pair')} of processes. For a firmer answer, raise --budget "
            "or stop other programs."
        )
