"""What the findings are drawn from, and the phrases that they share."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ridgeline import units
from ridgeline.cost.rows import RowKey, Scored
from ridgeline.records import Finding, Hardware, Row, Straggler, Timeline

WORTH_SAYING = 0.02  # of the step's time


class Usage(NamedTuple):
    """What the operating system counted during the unprofiled calls."""

    threads: int
    cores_busy: float
    system_s: float  # a step, summed over threads
    page_faults: float | None  # a step


@dataclass
class Evidence:
    rows: Sequence[Row]
    positions: Mapping[RowKey, int]
    calls: Sequence[Scored]  # in the order in which they ran
    wall_s: float
    hardware: Hardware | None
    usage: Usage | None
    timelines: Sequence[Timeline] = ()  # of a trace, whose `wall_s` here adds up all its devices
    straggler: Straggler | None = None
    explained: set[int] = field(default_factory=set)

    @property
    def on_cpu(self) -> bool:
        if self.timelines:
            return self.timelines[0].device is None
        return self.hardware is not None and self.hardware.kind == "cpu"

    @property
    def times_kernels(self) -> bool:
        """Whether the rows hold a GPU's time, and not the host's."""
        return not self.on_cpu if self.timelines else any(row.kernels for row in self.rows)

    @property
    def period(self) -> str:
        return "in the trace" if self.timelines else "a step"

    def select(self, test: Callable[[Row], object]) -> list[int]:
        """Rows that took time, that pass the test and that no finding has explained yet, most recoverable first."""
        return [i for i, row in enumerate(self.rows) if row.time_s and i not in self.explained and test(row)]

    def total(self, rows: Iterable[int], name: str) -> float:
        return float(sum(getattr(self.rows[i], name) or 0 for i in rows))

    def worth_saying(self, time_s: float) -> bool:
        return time_s > WORTH_SAYING * self.wall_s

    def claim(self, finding: Finding) -> Finding:
        self.explained.update(finding.rows)
        return finding

    def places(self, rows: Sequence[int], most: int = 2) -> str:
        """The modules that hold most of these rows' time."""
        times_s = Counter[str]()
        for i in rows:
            times_s[self.rows[i].module or self.rows[i].label] += self.rows[i].time_s  # type: ignore[assignment]
        return units.listing([name for name, _ in times_s.most_common()], most=most)


def describe(row: Row) -> str:
    """Such as 'linear [1,768]x[50257,768] in lm_head'."""
    where = f"in {row.module}" if row.module else ""
    return " ".join(filter(None, (row.label, row.shape_text, where)))


def pace(row: Row) -> str:
    """Such as '10.0 GB/s of a possible 25.0 GB/s', in the unit of whatever bounds the row."""
    amount, rate = (row.flops, units.flop_rate) if row.bound == "compute" else (row.bytes, units.byte_rate)
    if not (amount and row.floor_s and row.time_s):
        return units.seconds(row.time_s)
    return f"{rate(amount / row.time_s)} of a possible {rate(amount / row.floor_s)}"
