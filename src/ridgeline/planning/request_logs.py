"""A CSV of requests: their lengths, and perhaps when each arrived."""

import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ridgeline import tables
from ridgeline.errors import InputError, warn
from ridgeline.planning.arguments import MAX_TOKENS
from ridgeline.tables import Line, Table

# As vLLM's, Azure's, BurstGPT's, Mooncake's and Vidur's logs and OpenAI's API name them.
PROMPT = (
    "input_tokens",
    "input_len",
    "input_length",
    "prompt_tokens",
    "prompt_len",
    "contexttokens",
    "request_tokens",
    "num_prefill_tokens",
    "isl",
)
OUTPUT = (
    "output_tokens",
    "output_len",
    "output_length",
    "completion_tokens",
    "generatedtokens",
    "response_tokens",
    "num_decode_tokens",
    "osl",
)
ARRIVAL = (
    "arrival_s",
    "arrival_ms",
    "arrival",
    "arrival_time",
    "arrived_at",
    "timestamp",
    "timestamp_ms",
    "time",
    "time_s",
    "time_ms",
)
CLOCK_UNITS = (
    (1e17, 1e-9),
    (1e14, 1e-6),
    (1e11, 1e-3),
)  # a Unix time above the first is in the second, as a part of a second
LIKE_A_TIME = re.compile(r"(?i)time|date|arriv|start|created")


class Log(NamedTuple):
    prompts: NDArray[np.int64]
    outputs: NDArray[np.int64]
    arrivals_s: NDArray[np.float64] | None  # in order, from 0

    @property
    def rate(self) -> float | None:
        return None if self.arrivals_s is None else (len(self.prompts) - 1) / float(self.arrivals_s[-1])

    def at_rate(self, rate: float) -> "Log":
        """Sped up or slowed down. Requests that have no times get Poisson ones."""
        if self.arrivals_s is not None and self.rate:
            return self._replace(arrivals_s=self.arrivals_s * self.rate / rate)
        gaps_s = np.random.default_rng(0).exponential(1, max(2, len(self.prompts)))
        prompts, outputs = (np.resize(each, len(gaps_s)) for each in self[:2])
        return Log(prompts, outputs, np.cumsum(gaps_s) - gaps_s[0]).at_rate(rate)

    def busiest(self, most: int) -> "Log":
        """So many requests in a row, that bring the most tokens a second."""
        if len(self.prompts) <= most or self.arrivals_s is None:
            return self
        tokens, times_s = (
            np.cumsum(self.prompts / self.prompts.mean() + self.outputs / self.outputs.mean()),
            self.arrivals_s,
        )
        first = int(np.argmax((tokens[most:] - tokens[:-most]) / np.maximum(1e-9, times_s[most:] - times_s[:-most])))
        last = max(first + most, int(np.searchsorted(times_s, times_s[first], side="right")))  # they span some time
        chosen = slice(first if last < len(times_s) else 0, last + 1)
        return Log(self.prompts[chosen], self.outputs[chosen], times_s[chosen] - times_s[chosen][0])


def _tokens(table: Table, line: Line, at: int, mark: str) -> int:
    cell = line.cells[at]
    # A count has no fraction, so either mark before three digits is between thousands.
    value = tables.number(re.sub(r"^([1-9]\d{0,2})[.,](\d{3})$", r"\1\2", cell), mark)
    if value is None or value % 1 or not 0 <= value <= MAX_TOKENS:
        raise table.fault(
            line, f"{table.header.cells[at]:.30} is {cell!r:.30}, not a count of tokens up to {MAX_TOKENS:,}."
        )
    return int(value)


def _time_s(table: Table, line: Line, at: int, mark: str) -> float:
    if (value := tables.number(cell := line.cells[at], mark)) is not None:
        unit = 1e-3 if table.header.cells[at].lower().endswith("ms") else 1
        return value * next((part for least, part in CLOCK_UNITS if value > least), unit)
    try:
        moment = datetime.fromisoformat(cell.removesuffix(" UTC"))
    except ValueError:
        raise table.fault(line, f"{cell!r:.40} is neither seconds nor a time like 2025-01-31 12:00:00.5.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def read(source: str | os.PathLike[str]) -> Log:
    table = tables.read(path := Path(source).expanduser(), [PROMPT, OUTPUT])
    counted, arrival = [table.first_column(names) or 0 for names in (PROMPT, OUTPUT)], table.first_column(ARRIVAL)
    mark = table.decimal_mark([] if arrival is None else [arrival])
    lengths = np.array([[_tokens(table, line, at, mark) for at in counted] for line in table.lines])
    if not (is_served := lengths.all(axis=1)).any():
        raise InputError(f"{path} has no request with both a prompt and an answer.")
    if not is_served.all():
        warn(f"{path.name} has {(~is_served).sum():,} requests with no prompt or no answer, which are left out.")
    if (model := table.column("model")) is not None and len(models := {line.cells[model] for line in table.lines}) > 1:
        warn(f"{path.name} has requests for {len(models)} models. They are all taken as the load on this one.")
    if arrival is None:
        if passed := next((name for name in table.header.cells if LIKE_A_TIME.search(name)), None):
            warn(f"{path.name}'s column {passed!r:.30} isn't read. If it says when requests arrive, name it arrival_s.")
        return Log(lengths[is_served, 0], lengths[is_served, 1], None)
    times_s = np.array([_time_s(table, line, arrival, mark) for line in table.lines])[is_served]
    prompts, outputs = lengths[is_served][np.argsort(times_s, kind="stable")].T
    if times_s.max() == times_s.min():
        return Log(prompts, outputs, None)
    return Log(prompts, outputs, np.sort(times_s) - times_s.min())
