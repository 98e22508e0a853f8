"""Makes one profile of a job's ranks. Their reporters post JSON on a board, and none waits long for another.

each: "here" | each: "summary" | the writer: "company" | the rank that is shown: "profile"
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import msgspec

from ridgeline.records import Profile
from ridgeline.roofline.company import Company, Summary
from ridgeline.watching.board import Board

T = TypeVar("T")


class Patience(NamedTuple):
    arrival_s: float
    work_s: float  # which can include measuring the ceilings


USUAL, AFTER_A_FAULT = Patience(60, 180), Patience(5, 60)  # a failed rank holds up the end of the whole job


class Outcome(NamedTuple):
    """For the one rank that writes the report."""

    company: Company | None  # None if no rank has a step
    profile: Profile | None = None  # where another rank's is shown


def _decoded(posted: dict[str, bytes], kind: type[T]) -> dict[str, T]:
    """Another node may have another version of Ridgeline."""
    found = {}
    for key, data in posted.items():
        try:
            found[key] = msgspec.json.decode(data, type=kind)
        except msgspec.DecodeError:
            continue
    return found


def gather(
    board: Board,
    summarise: Callable[[], Summary | None] | None,
    describe: Callable[[Company], Profile | None],
    patience: Patience,
) -> Outcome | None:
    """`summarise` is None for a rank that has seen no step. It runs once all ranks have paused."""
    rank, world = board.job.rank, board.job.world
    board.post(f"here/{rank}", msgspec.json.encode(summarise is not None))
    here = _decoded(board.collect([f"here/{each}" for each in range(world)], patience.arrival_s), bool)
    able = [each for each in range(world) if (summarise if each == rank else here.get(f"here/{each}"))]
    if not summarise:
        return Outcome(None) if rank == 0 and not able else None
    own = None
    try:
        own = summarise()
    finally:
        board.post(f"summary/{rank}", msgspec.json.encode(own))
    # After a fault, rank 0 is stuck in a collective, and will write its report once torchrun has ended it.
    if rank and "here/0" not in here and patience is AFTER_A_FAULT:
        return None
    if rank == able[0] and board.claim("writer", otherwise=rank == 0):
        posted = board.collect([f"summary/{each}" for each in able if each != rank], patience.work_s)
        summaries = [*filter(None, [own]), *_decoded(posted, Summary).values()]
        company = Company(world, sorted(summaries, key=lambda each: each.timeline.rank or 0))
        board.post("company", msgspec.json.encode(company))
        if not summaries or company.shown == rank:
            return Outcome(company if summaries else None)
        return Outcome(company, _decoded(board.collect(["profile"], patience.work_s), Profile).get("profile"))
    wait_s = patience.work_s if able[0] != rank else 0
    company_of = _decoded(board.collect(["company"], wait_s), Company).get("company")
    if company_of and company_of.summaries and company_of.shown == rank:
        board.post("profile", msgspec.json.encode(describe(company_of)))
    return None
