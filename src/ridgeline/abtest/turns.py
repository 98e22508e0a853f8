"""Has the two versions take turns, in one fresh pair of processes after another, until the answer is sure."""

import math
import random
import secrets
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec

from ridgeline import timing
from ridgeline.abtest import origins
from ridgeline.abtest.side import Setup, Side, launcher
from ridgeline.abtest.versions import Version
from ridgeline.diffing import paired
from ridgeline.diffing.paired import Round, Turn
from ridgeline.processes.child import Child
from ridgeline.progress import stage
from ridgeline.records import Profile
from ridgeline.timing.comparison import MAX_LOOKS

TURN_S, LEAD_IN_S, WARM_UP_S = 0.025, 0.005, 0.15
MAX_CALLS = 5000  # in a turn
# A paused loader's sleep or download goes on, so its workers get ahead for free. The lead-in must use that up.
LONG_TURN_S, LONG_TURN_CALLS = 0.35, 8
MIN_ROUNDS, MAX_ROUNDS = 4, 2000
CONSECUTIVE_CALLS = 64  # by each process if there is time, to meet a step that is slow only now and then
# Shares of the budget. A pair of processes takes turns for at least the first, and unless its step is slow at most the
# second. What the profiles take beyond the third doesn't rule out a second pair: one is seldom enough.
LEAST_SHARE, MOST_SHARE, PROFILE_SHARE = 1 / 20, 1 / 8, 1 / 3
SLOW_S, BUDGET_IN_STEPS = 0.25, 180  # two profiles take some 90 calls. Of a slower step, only one each is recorded

Sides = tuple[Side, Side]


@dataclass
class Measured:
    pairs: list[list[Round]] = field(default_factory=list)  # the rounds of each pair of processes
    profiles: list[Profile] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    elapsed_s: float = 0.0


@contextmanager
def _started(launch: Callable[[], Child], old: Version, new: Version, setup: Setup, first: int) -> Iterator[Sides]:
    """They import torch together. The user's code may write files or tune kernels, so it runs on one at a time."""
    with launch() as one, launch() as other:
        before, after = (other, one) if first else (one, other)
        sides, seed = (Side(before, "old", old, new, setup), Side(after, "new", new, old, setup)), secrets.randbits(32)
        for side in sides:
            side.wait_for_torch()
        for at in (first, 1 - first):
            sides[at].build(seed)
        yield sides
        for side in sides:
            side.tidy()


def _round(sides: Sides, first: int, lead_in: int, calls: int, step_s: float | None) -> Round:
    """Both make as many calls, so a step that differs from call to call differs alike on both sides."""
    request = {"do": "turn", "lead_in": lead_in, "calls": calls}
    replies = {at: sides[at].ask(request, step_s and step_s * (lead_in + calls)) for at in (first, 1 - first)}
    return Round(Turn(**replies[0]), Turn(**replies[1]))


def _warm_up(sides: Sides, first: int) -> float:
    """Until neither is getting faster. Returns the slower one's step."""
    last, calls, spent_s = _round(sides, first, 0, 1, None), 1, 0.0
    for done in range(12):
        before, last = last, _round(sides, first, 0, calls, None)
        step_s = max(paired.TICK_S, *(turn.mean_s for turn in last))
        spent_s += calls * step_s
        is_steady = all(now.typical_s > 0.8 * then.typical_s for now, then in zip(last, before, strict=True))
        if (is_steady or done > 4) and (spent_s > WARM_UP_S or calls == MAX_CALLS):
            break
        calls = max(1, min(MAX_CALLS, int(WARM_UP_S / 2 / step_s)))
    return step_s


def _plan(step_s: float, has_helpers: bool, least_s: float, rng: random.Random) -> tuple[int, int]:
    """A turn's untimed calls, and its timed ones."""
    turn_s, lead_in_s = TURN_S, LEAD_IN_S if step_s < TURN_S / 2 else 0.0
    if has_helpers:
        turn_s = max(LONG_TURN_S, min(least_s / 2, LONG_TURN_CALLS * step_s))
        lead_in_s = turn_s / 2
    # Turns of one length could fall in step with a slow call, and leave it to the lead-in every time.
    calls = math.ceil(rng.uniform(0.5, 1.5) * turn_s / step_s)
    return min(MAX_CALLS, math.ceil(lead_in_s / step_s)), max(1, min(MAX_CALLS, calls))


def _take_turns(sides: Sides, first: int, least_s: float, most_s: float) -> list[Round]:
    step_s, rng, rounds = _warm_up(sides, first), random.Random(), list[Round]()
    has_helpers = any(side.ask({"do": "find helpers"}, 0)["found"] for side in sides)
    start, made, timed_s = timing.clock(), 0, 0.0
    while len(rounds) < MAX_ROUNDS:
        lead_in, calls = _plan(step_s, has_helpers, least_s, rng)
        rounds.append(_round(sides, first ^ len(rounds) % 2, lead_in, calls, step_s))
        made, timed_s = made + calls, timed_s + calls * max(turn.mean_s for turn in rounds[-1])
        step_s = max(timed_s / made, paired.TICK_S)
        is_enough = timing.clock() - start > (least_s if made >= CONSECUTIVE_CALLS else most_s)
        if is_enough and len(rounds) >= MIN_ROUNDS and len(rounds) % 2 == 0:
            break
    return rounds


def _check_origins(sides: Sides, old: Version, new: Version) -> list[str]:
    old_code, new_code = (side.ask({"do": "list"}, 0) for side in sides)
    return origins.check(origins.Loaded(old, **old_code), origins.Loaded(new, **new_code))


def _profiles(sides: Sides, job: str) -> list[Profile]:
    found: dict[int, Profile] = {}
    while len(found) < len(sides):
        for at in {0, 1} - found.keys():
            while (reply := sides[at].ask({"do": job})).get("gives_way") is False:
                pass
            if "profile" in reply:
                found[at] = msgspec.json.decode(reply["profile"], type=Profile)
    return [found[0], found[1]]


def measure(old: Version, new: Version, setup: Setup, threshold: float, budget_s: float) -> Measured:
    """One pair of processes always runs, however small the budget."""
    found, begun = Measured(), timing.clock()
    deadline = begun + budget_s
    stage("Starting both sides")
    with launcher(setup.scratch) as launch:
        for done in range(MAX_LOOKS):
            start, first = timing.clock(), done % 2
            with _started(launch, old, new, setup, first) as sides:
                stage(f"Taking turns, pair {done + 1}")
                start_up_s = timing.clock() - start
                most_s = min(MOST_SHARE * budget_s, deadline - timing.clock() if done else math.inf)
                least_s = min(most_s, max(LEAST_SHARE * budget_s, start_up_s / 2))
                found.pairs.append(_take_turns(sides, first, least_s, most_s))
                pair_s, deadline = timing.clock() - start, begun + budget_s
                if not done:
                    found.notes = _check_origins(sides, old, new)
                    stage("Profiling both sides")  # after the turns, since the profiler leaves the heap in pieces
                    step_s = statistics.fmean(turn.mean_s for each in found.pairs[0] for turn in each)
                    is_slow = step_s > max(SLOW_S, budget_s / BUDGET_IN_STEPS)
                    found.profiles = _profiles(sides, "record" if is_slow else "profile")
                    deadline += max(0.0, timing.clock() - start - pair_s - PROFILE_SHARE * budget_s)
            is_late = timing.clock() + pair_s > deadline and not paired.needs_confirming(found.pairs, threshold)
            if is_late or paired.is_settled(found.pairs, threshold):
                break
    found.elapsed_s = timing.clock() - begun
    return found
