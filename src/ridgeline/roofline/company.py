"""What a script's ranks tell each other of their steps, and what that adds to the profile of one of them."""

import math
import statistics
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from ridgeline import units
from ridgeline.cost.rows import Scored
from ridgeline.records import Frame, Site, Straggler, Timeline
from ridgeline.records.script import Ending, Throughput
from ridgeline.records.source import Line
from ridgeline.roofline import breakdown
from ridgeline.roofline.remainder import Remainder
from ridgeline.traces import ranks

SURE = 3  # standard errors
WORTH_NAMING = 0.05  # of the step. Ranks that share a machine differ by nearly that much for no reason of their own
MAX_LINES = 100
CUT_SHORT: dict[Ending, str] = {"failed": "failed", "out of memory": "ran out of memory", "killed": "was killed"}


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """Of one rank's step."""

    timeline: Timeline
    doubt_s: float  # the standard error of its time in collectives
    lines: list[Line]  # without their collectives
    throughput: Throughput
    is_data_parallel: bool
    ending: Ending


def summary_of(rest: Remainder, ops: Sequence[Scored], throughput: Throughput, ending: Ending) -> Summary:
    return Summary(
        timeline=rest.timeline,
        doubt_s=rest.doubt_s,
        lines=breakdown.lines(ops, rest.python)[:MAX_LINES],
        throughput=throughput,
        is_data_parallel=rest.is_data_parallel,
        ending=ending,
    )


class Company(msgspec.Struct, frozen=True):
    """The ranks that reported, in order."""

    world: int
    summaries: list[Summary]

    @property
    def timelines(self) -> list[Timeline]:
        return [each.timeline for each in self.summaries]

    @property
    def straggler(self) -> Straggler | None:
        """Only one that the others are seen to wait for, by more than the steps' own scatter."""
        late = ranks.straggler(self.timelines)
        if not late or late.sign != "collectives":
            return None
        doubt_s = math.sqrt(2) * statistics.median(each.doubt_s for each in self.summaries)
        wall_s = max(each.total.wall_s for each in self.timelines)
        return late if late.lag_s > max(SURE * doubt_s, WORTH_NAMING * wall_s) else None

    @property
    def shown(self) -> int:
        late = self.straggler
        return late.rank if late else self.timelines[0].rank or 0

    def lateness(self, own: Summary) -> tuple[Site, float] | None:
        """The line that takes this rank most longer than the others, and by how much."""
        others = [each for each in self.summaries if each.timeline.rank != own.timeline.rank]
        theirs_s = [{(line.file, line.line): line.time_s for line in each.lines} for each in others] or [{}]
        more_s = {
            line: line.time_s - statistics.median(each.get((line.file, line.line), 0) for each in theirs_s)
            for line in own.lines
        }
        line = max(more_s, key=more_s.__getitem__, default=None)
        return (
            (Site((Frame(line.file, line.line or 0, line.function),)), more_s[line])
            if line and more_s[line] > 0
            else None
        )

    @property
    def _is_data_parallel(self) -> bool:
        return all(each.is_data_parallel for each in self.summaries)

    def throughput(self, own: Throughput) -> Throughput:
        def total(rates: Sequence[float | None]) -> float | None:
            return sum(filter(None, rates)) if all(rates) else None

        if not self._is_data_parallel:
            return own
        speeds = [each.throughput for each in self.summaries]
        mfu = total([each.mfu for each in speeds])
        return replace(
            own,
            samples_per_s=total([each.samples_per_s for each in speeds]),
            tokens_per_s=total([each.tokens_per_s for each in speeds]),
            ranks=len(speeds),
            mfu=mfu and mfu / len(speeds),
        )

    def notes(self, rank: int) -> list[str]:
        present = {each.rank for each in self.timelines}
        is_late = self.straggler is not None and self.straggler.rank == rank
        whose = f"Times and work are for one step of rank {rank}, {'the straggler among' if is_late else 'one of'} "
        whose += f"{self.world}."
        if len(present) > 1 and self._is_data_parallel:
            job = "the whole job's" if len(present) == self.world else f"those of the {len(present)} that reported"
            whose += f" The ranks are data-parallel, so samples and tokens a second are {job}."
        elif len(present) > 1:
            whose += " The ranks pass activations, so they may share samples: the throughput is this rank's alone."
        notes = [whose]
        if missing := [str(each) for each in range(self.world) if each not in present]:
            notes.append(
                f"Rank{'s' * (len(missing) > 1)} {units.listing(missing, most=4)} reported no steps, so the straggler "
                "may be missing. A rank can't report once torchrun has ended, or if it is far behind the others."
            )
        ended = [each for each in self.summaries if each.ending in CUT_SHORT and each.timeline.rank != rank]
        return [*notes, *(f"Rank {each.timeline.rank} {CUT_SHORT[each.ending]}." for each in ended[:4])]
