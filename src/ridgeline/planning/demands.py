"""The load that a serving plan has to carry, and its limits."""

import math
from typing import Any, NamedTuple

import numpy as np

from ridgeline import units
from ridgeline.errors import InputError
from ridgeline.forecast.gpu_kernels import Number
from ridgeline.forecast.loads import ROUNDS, Latencies, Lengths
from ridgeline.planning import arguments, request_logs
from ridgeline.planning.arguments import MAX_TOKENS
from ridgeline.planning.models import Source
from ridgeline.planning.request_logs import Log

REPLAYED_REQUESTS = 3000


class Demand(NamedTuple):
    """With neither a rate nor a concurrency, one replica takes all that it can."""

    lengths: Lengths
    longest: int  # a request's tokens
    rate: float | None = None
    concurrency: float | None = None
    ttft_s: float | None = None
    tpot_s: float | None = None
    tail: bool = False  # whether the limits are on the 99th percentile
    replicas: int | None = None
    rounds: float = ROUNDS
    log: Log | None = None
    is_sustained: bool = True  # or else the load ends where its log does

    @staticmethod
    def of(prompt: float, output: float, prefix_hit: float = 0) -> "Demand":
        lengths = Lengths.of(max(1, round(prompt)), max(1, round(output)), prefix_hit)
        return Demand(lengths, lengths.prompt + lengths.output)

    def strains(self, found: Latencies) -> tuple[Number, Number]:
        """The first token's time over its limit, and the later ones', if there are any."""
        ttft_s, tpot_s = (found.ttft_p99_s, found.tpot_p99_s) if self.tail else found[:2]
        return ttft_s / (self.ttft_s or math.inf), (self.lengths.output > 1) * tpot_s / (self.tpot_s or math.inf)

    def strain(self, found: Latencies) -> Number:
        return np.maximum(*self.strains(found))


def given(
    lengths: tuple[Any, Any], requests: Source | None, concurrency: Any, rate: Any, prefix_hit: Any, notes: list[str]
) -> Demand:
    concurrency, rate = arguments.count("--concurrency", concurrency), arguments.amount("--rate", rate, 1e7)
    if concurrency and rate:
        raise InputError("Give --rate or --concurrency, and not both: either one sets the other.")
    if isinstance(prefix_hit, bool) or not isinstance(prefix_hit, int | float) or not 0 <= prefix_hit <= 1:
        raise InputError(
            f"--prefix-hit is the share of prompt tokens that are cached, from 0 to 1, not {prefix_hit!r:.40}."
        )
    if requests is None:
        prompt, output = map(arguments.amount, ("--input-tokens", "--output-tokens"), lengths, [MAX_TOKENS] * 2)
        if not (prompt and output):
            raise InputError(
                "Give the requests' mean lengths with --input-tokens and --output-tokens, or a CSV with --requests."
            )
        return Demand.of(prompt, output, prefix_hit)._replace(rate=rate, concurrency=concurrency)
    if lengths != (None, None):
        raise InputError("--requests has the lengths, so leave out --input-tokens and --output-tokens.")
    log = request_logs.read(requests)
    log, longest = log.at_rate(rate) if rate else log, int((log.prompts + log.outputs).max())
    if not concurrency and (busiest := log.busiest(REPLAYED_REQUESTS)) is not log:
        notes.append(
            f"The plans are for the busiest {REPLAYED_REQUESTS:,} of the {len(log.prompts):,} requests in a "
            f"row. All of them average {units.figure(log.rate or 0)} a second."
        )
        log = busiest
    # A long answer is in the batch for longer, so it counts for more in the mean context.
    context = round(float(np.average(log.prompts + log.outputs / 2, weights=log.outputs)))
    means = Demand.of(log.prompts.mean(), log.outputs.mean(), prefix_hit).lengths._replace(context=context)
    return Demand(means, longest, None if concurrency else log.rate, concurrency, log=log, is_sustained=bool(rate))
