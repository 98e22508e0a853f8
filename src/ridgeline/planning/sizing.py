"""How many replicas of one layout a load needs, and what its requests then see."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from ridgeline.forecast import arrivals, decoder, loads
from ridgeline.forecast.arrivals import Curve
from ridgeline.forecast.gpu_kernels import Number, Terms
from ridgeline.forecast.loads import Latencies, Phases, Replica, Times
from ridgeline.planning import replaying
from ridgeline.planning.arguments import MAX_GPUS
from ridgeline.planning.demands import Demand
from ridgeline.planning.replaying import Replayed

POINTS = 40  # loads at which a layout is timed
HEADROOM = 0.9  # of a replica's highest rate, that a plan may use
NEARLY = 1.5  # where no number of replicas meets the limits: how much worse than an idle one's latency is taken
LINK_SHARE = 0.7  # of the network, that moving a cache gets


class Sized(NamedTuple):
    """The latencies are numbers here, and their rate and requests in flight are of all the replicas."""

    sizer: "Sizer"
    replicas: int
    found: Latencies
    running: float  # in one replica
    keeps_up: bool = True
    prefill: tuple[Replica, int] | None = None
    replayed: Replayed | None = None

    @property
    def gpus(self) -> int:
        return self.replicas * self.sizer.replica.how.gpus + (
            self.prefill[0].how.gpus * self.prefill[1] if self.prefill else 0
        )

    @property
    def fits(self) -> bool | None:
        return self.sizer.fits and not (self.prefill and self.prefill[0].room(self.sizer.demand.longest) == 0)

    @property
    def strain(self) -> float:
        return float(self.sizer.demand.strain(self.found))

    @property
    def meets(self) -> bool:
        return self.fits is not False and self.keeps_up and self.strain <= 1 + 1e-9


def _most(strain: Number, load: Number) -> float:
    """The highest load within the limits. If even an idle replica is beyond them, a light load."""
    worst = np.maximum.accumulate(strain)
    allowed = 1 if worst[0] < 1 else NEARLY * worst[0]
    if (over := int(np.searchsorted(worst, allowed, side="right"))) == len(load):
        return float(load[-1])
    return float(np.interp(allowed, worst[over - 1 : over + 1], load[over - 1 : over + 1]))


def _enough(whole: float, each: float) -> int:
    return max(1, math.ceil(whole / max(each, 1e-12) - 1e-9))


def _fewest(strain_of: Callable[[int], float], least: int, idle: float) -> int:
    """From `least` up, the first count within the limits. If even an idle replica is beyond them, one near that."""
    allowed, most = 1 if idle < 1 else NEARLY * idle, least
    while strain_of(most) > allowed and most < MAX_GPUS:
        least, most = most + 1, 2 * most
    return least + bisect_left(range(least, most), True, key=lambda count: strain_of(count) <= allowed)


def _of_all(found: Latencies, replicas: int) -> Latencies:
    *latencies, rate, in_flight = (np.asarray(each).item() for each in found)
    return Latencies._make([*latencies, replicas * rate, replicas * in_flight])


class Sizer:
    def __init__(self, c: Terms, replica: Replica, demand: Demand) -> None:
        self.c, self.replica, self.demand = c, replica, demand
        self.capacity, self.capped_by = replica.capacity(demand.lengths)
        self.fits = None if (room := replica.room(demand.longest)) is None else room > 0
        self.busy = np.concatenate([[0], np.geomspace(min(0.05, self.capacity / 100), self.capacity, POINTS)])

    @cached_property
    def phases(self) -> Phases:
        return self.replica.phases(self.demand.lengths, self.busy * (self.capacity - 1) / self.capacity)

    def at(self, running: float) -> Phases:
        return self.replica.phases(self.demand.lengths, max(0, running - 1))

    def closed_curve(self, c: Terms) -> Latencies:
        return loads.closed_loop(c, self.phases, self.phases.running, self.demand.rounds)

    def open_curve(self, c: Terms) -> Curve:
        return self._curve if c is self.c else Curve.of(c, self.phases, self.busy)

    @cached_property
    def _curve(self) -> Curve:
        return Curve.of(self.c, self.phases, self.busy)

    def needed(self, c: Terms, leeway: float = 1) -> int:
        """With limits that are `leeway` times as long."""
        demand = self.demand
        if rate := demand.rate:
            curve = self.open_curve(c)
            least, idle = _enough(rate, HEADROOM * curve.most), demand.strain(curve.at(0, 1)) / leeway
            return _fewest(lambda count: demand.strain(curve.at(rate / count, count)) / leeway, least, idle)
        if not demand.concurrency:
            return 1
        most = _most(demand.strain(self.closed_curve(c)) / leeway, self.phases.running)
        return min(math.ceil(demand.concurrency), _enough(demand.concurrency, most))

    def with_replicas(self, replicas: int, c: Terms, *, exactly: bool = True) -> Sized:
        """Without `exactly`, a concurrency is looked up between the timed loads."""
        demand = self.demand
        if demand.rate:
            curve, each = self.open_curve(c), demand.rate / replicas
            running = float(np.interp(each, curve.rates, curve.running))
            return Sized(self, replicas, _of_all(curve.at(each, replicas), replicas), running, each < curve.most)
        if demand.concurrency:
            users = max(1, demand.concurrency / replicas)
        else:
            users = math.floor(_most(demand.strain(self.closed_curve(c)), self.phases.running) + 1e-6)
        running = min(users, self.capacity)
        if not exactly and users <= self.capacity:
            found = Latencies._make(np.interp(users, self.phases.running, column) for column in self.closed_curve(c))
        else:
            found = loads.closed_loop(c, self.at(running), users, demand.rounds)
        return Sized(self, replicas, _of_all(found, min(replicas, math.ceil(demand.concurrency or replicas))), running)

    def roughly(self) -> Sized:
        return self.with_replicas(self.demand.replicas or self.needed(self.c), self.c, exactly=False)

    def settled(self, rough: Sized) -> Sized:
        if self.demand.log and self.demand.rate:
            return self._replayed()
        found = self.with_replicas(rough.replicas, self.c)
        if found.meets or not rough.meets:
            return found
        if self.demand.concurrency and not self.demand.replicas:
            return self.with_replicas(rough.replicas + 1, self.c)
        return rough  # the two differ by the steps in a kernel's time between the timed loads

    def _replayed(self) -> Sized:
        demand, log = self.demand, self.demand.log
        assert log
        assert demand.rate
        steps, most = replaying.Steps(self.c, self.replica, demand.lengths), self.open_curve(self.c).most
        # A log ends before a queue has grown far, so a rate that lasts has to be within the replicas' capacity too.
        least = _enough(demand.rate, most) if demand.is_sustained else 1
        replay = cache(partial(replaying.replay, self.c, self.replica, steps, demand.lengths, log))
        # With no limit on the first token, a request may wait for about as long as it would take alone.
        patience_s = math.inf if demand.ttft_s or demand.is_sustained else 2 * replay(len(log.prompts)).latency_s.mean()

        def run(replicas: int) -> Sized:
            seen = replay(replicas)
            rate = min(demand.rate or 0, replicas * most) if demand.is_sustained else len(log.prompts) / seen.span_s
            tails = (np.quantile(each, loads.TAIL) for each in seen[:2])
            found = Latencies._make(
                [seen.ttft_s.mean(), seen.tpot_s.mean(), *tails, rate, rate * seen.latency_s.mean()]
            )
            running = float(np.clip(rate * (seen.latency_s - seen.ttft_s).mean() / replicas, 1, self.capacity))
            return Sized(
                self,
                replicas,
                _of_all(found, 1),
                running,
                replicas >= least and bool(found.ttft_s <= patience_s),
                None,
                seen,
            )

        def strain(replicas: int) -> float:
            return found.strain if (found := run(replicas)).keeps_up else math.inf

        return run(demand.replicas or _fewest(strain, least, run(len(log.prompts)).strain))

    def _moving_s(self, links: int) -> float:
        """For a prompt's cache, over so many GPUs' network cards."""
        nbytes = decoder.kv_bytes(self.replica.model, self.replica.how._replace(devices=1), self.demand.lengths.prompt)
        return nbytes / (links * self.replica.cluster.network * LINK_SHARE)

    def decoding(self) -> Sized:
        """As a pool that takes in prompts' caches and only decodes. The first token's time is left to `prefilling`."""
        demand, running, how = self.demand, self.phases.running, self.replica.how
        tpot_s = np.maximum.accumulate(Times.of(self.c, self.phases).plain_s)
        rates = self.busy / (demand.lengths.output * tpot_s)
        spread = 1 + bool(demand.rate) * (1 - tpot_s[0] / tpot_s) * loads.TAIL_Z / np.sqrt(running)
        strain = tpot_s * (spread if demand.tail else 1) / (demand.tpot_s or math.inf)
        whole, load = (demand.rate, rates) if demand.rate else (demand.concurrency or 1, running)
        kv_heads = max((cache.kv_heads for cache in self.replica.model.caches), default=how.devices)
        intake = 1 / self._moving_s(min(how.devices, kv_heads) * how.attention_ranks)  # copied heads are sent to each
        most = min(load[-1], intake * (1 if demand.rate else demand.lengths.output * np.interp(intake, rates, tpot_s)))
        replicas = demand.replicas or _enough(whole, min(_most(strain, load), most * (HEADROOM if demand.rate else 1)))
        mean_s, tail_s, each = (
            float(np.interp(whole / replicas, load, column)) for column in (tpot_s, tpot_s * spread, running)
        )
        rate = demand.rate or min(replicas * intake, min(whole, replicas * each) / (demand.lengths.output * mean_s))
        return Sized(self, replicas, Latencies(0, mean_s, 0, tail_s, rate, whole), each, bool(whole / replicas <= most))

    def prefilling(self, decoders: Sized) -> Sized:
        """As the pool that prefills for those. A first token waits for its prompt's cache to cross the network."""
        times, demand, rate = Times.of(self.c, self.phases), self.demand, decoders.found.requests_per_s
        moving_s = self._moving_s(min(self.replica.how.devices, decoders.sizer.replica.how.devices))
        alone_s = times.front_s[0] + times.own_s[0] + moving_s + self.c["steps_waited"] * decoders.found.tpot_s
        service_s, limit_s = max(times.packed_s[0], moving_s), demand.ttft_s or math.inf

        def ttft_s(count: int) -> list[float]:
            return [float(alone_s + each) for each in arrivals.queue_s(rate / count, service_s, count)]

        replicas = _fewest(
            lambda n: ttft_s(n)[demand.tail] / limit_s, _enough(rate, HEADROOM / service_s), alone_s / limit_s
        )
        mean_s, tail_s = ttft_s(replicas)
        latency_s = mean_s + (demand.lengths.output - 1) * decoders.found.tpot_s
        served = demand.rate or min(rate, (demand.concurrency or 1) / latency_s)
        found = decoders.found._replace(
            ttft_s=mean_s, ttft_p99_s=max(mean_s, tail_s), requests_per_s=served, in_flight=served * latency_s
        )
        return decoders._replace(found=found, prefill=(self.replica, replicas))
