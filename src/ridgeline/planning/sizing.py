"""How many replicas of one layout a load needs, and what its requests then see."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ridgeline.forecast import decoder, loads
from ridgeline.forecast.gpu_kernels import Number, Terms
from ridgeline.forecast.loads import Latencies, Lengths, Phases, Replica, Times
from ridgeline.planning import replaying
from ridgeline.planning.replaying import Replayed
from ridgeline.planning.request_logs import Log

POINTS = 40  # loads at which a layout is timed
HEADROOM = 0.9  # of a replica's highest rate, that a plan may use
NEARLY = 1.5  # where no number of replicas meets the limits: how much worse than an idle one's latency is taken
LINK_SHARE = 0.7  # of the network, that moving a cache gets


class Demand(NamedTuple):
    """With neither a rate nor a concurrency, one replica takes all that it can."""

    lengths: Lengths
    rate: float | None = None
    concurrency: float | None = None
    ttft_s: float | None = None
    tpot_s: float | None = None
    tail: bool = False  # whether the limits are on the 99th percentile
    replicas: int | None = None
    rounds: float = loads.ROUNDS
    log: Log | None = None

    def strains(self, found: Latencies) -> tuple[Number, Number]:
        """The first token's time over its limit, and the later ones'."""
        ttft_s, tpot_s = (found.ttft_p99_s, found.tpot_p99_s) if self.tail else found[:2]
        return ttft_s / (self.ttft_s or math.inf), tpot_s / (self.tpot_s or math.inf)

    def strain(self, found: Latencies) -> Number:
        return np.maximum(*self.strains(found))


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
    def strain(self) -> float:
        return float(self.sizer.demand.strain(self.found))

    @property
    def meets(self) -> bool:
        return self.sizer.fits is not False and self.keeps_up and self.strain <= 1 + 1e-9


def _most(strain: Number, load: Number) -> float:
    """The highest load within the limits. If even an idle replica is beyond them, a light load."""
    worst = np.maximum.accumulate(strain)
    allowed = 1 if worst[0] < 1 else NEARLY * worst[0]
    if (over := int(np.searchsorted(worst, allowed, side="right"))) == len(load):
        return float(load[-1])
    return float(np.interp(allowed, worst[over - 1 : over + 1], load[over - 1 : over + 1]))


def _enough(whole: float, each: float) -> int:
    return max(1, math.ceil(whole / max(each, 1e-12) - 1e-9))


def _of_all(found: Latencies, replicas: int) -> Latencies:
    *latencies, rate, in_flight = (np.asarray(each).item() for each in found)
    return Latencies._make([*latencies, replicas * rate, replicas * in_flight])


class Sizer:
    def __init__(self, c: Terms, replica: Replica, demand: Demand) -> None:
        self.c, self.replica, self.demand = c, replica, demand
        self.capacity, self.capped_by = replica.capacity(demand.lengths)
        log = demand.log
        self.longest = int((log.prompts + log.outputs).max()) if log else demand.lengths.prompt + demand.lengths.output
        self.fits = None if (room := replica.room(self.longest)) is None else room > 0
        self.busy = np.concatenate([[0], np.geomspace(min(0.05, self.capacity / 100), self.capacity, POINTS)])

    @cached_property
    def phases(self) -> Phases:
        return self.replica.phases(self.demand.lengths, self.busy * (self.capacity - 1) / self.capacity)

    def at(self, running: float) -> Phases:
        return self.replica.phases(self.demand.lengths, max(0, running - 1))

    def closed_curve(self, c: Terms) -> Latencies:
        return loads.closed_loop(c, self.phases, self.phases.running, self.demand.rounds)

    def needed(self, c: Terms, leeway: float = 1) -> int:
        """With limits that are `leeway` times as long."""
        demand = self.demand
        if demand.rate:
            curve = loads.open_loop(c, self.phases, self.busy)
            most = min(_most(demand.strain(curve) / leeway, curve.requests_per_s), HEADROOM * curve.requests_per_s[-1])
            return _enough(demand.rate, most)
        if not demand.concurrency:
            return 1
        most = _most(demand.strain(self.closed_curve(c)) / leeway, self.phases.running)
        return min(math.ceil(demand.concurrency), _enough(demand.concurrency, most))

    def with_replicas(self, replicas: int, c: Terms, *, exactly: bool = True) -> Sized:
        """Without `exactly`, a concurrency is looked up between the timed loads."""
        demand = self.demand
        if demand.rate:
            curve = loads.open_loop(c, self.phases, self.busy)
            rates, each = curve.requests_per_s, demand.rate / replicas
            found = Latencies._make(np.interp(each, rates, column) for column in curve)
            running = float(np.interp(each, rates, self.phases.running))
            return Sized(self, replicas, _of_all(found, replicas), running, bool(each < rates[-1]))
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
            return self._replayed(rough.replicas)
        found = self.with_replicas(rough.replicas, self.c)
        if found.meets or not rough.meets:
            return found
        if self.demand.concurrency and not self.demand.replicas:
            return self.with_replicas(rough.replicas + 1, self.c)
        return rough  # the two differ by the steps in a kernel's time between the timed loads

    def _replayed(self, first: int) -> Sized:
        """Doubles the replicas from the closed form's number until the limits are met, and then halves the gap."""
        log, lengths = self.demand.log, self.demand.lengths
        assert log
        steps, least = replaying.Steps(self.c, self.replica, lengths), self._least_replicas()

        def run(replicas: int) -> Sized:
            seen = replaying.replay(self.c, self.replica, steps, lengths, log, replicas)
            rate, in_flight = len(log.prompts) / seen.span_s, seen.latency_s.sum() / seen.span_s
            tails = (np.quantile(each, loads.TAIL) for each in seen[:2])
            found = _of_all(Latencies._make([seen.ttft_s.mean(), seen.tpot_s.mean(), *tails, rate, in_flight]), 1)
            running = float(np.clip((seen.latency_s - seen.ttft_s).sum() / seen.span_s / replicas, 1, self.capacity))
            return Sized(self, replicas, found, running, replicas >= least, None, seen)

        if self.demand.replicas:
            return run(self.demand.replicas)
        allowed = idle if (idle := run(len(log.prompts)).strain) > 1 else 0
        allowed, too_few, best = max(1, NEARLY * allowed), least - 1, run(max(first, least))
        while best.strain > allowed and best.replicas < len(log.prompts):
            too_few, best = best.replicas, run(2 * best.replicas)
        while best.replicas - too_few > 1 + best.replicas // 50:
            tried = run((best.replicas + too_few) // 2)
            too_few, best = (too_few, tried) if tried.strain <= allowed else (tried.replicas, best)
        return best

    def _least_replicas(self) -> int:
        """A short log ends before its queue has grown, so the mean rate has to be within their capacity too."""
        return _enough(self.demand.rate or 0, loads.open_loop(self.c, self.phases, self.busy).requests_per_s[-1])

    def decoding(self) -> Sized:
        """As a pool that only decodes. Its first token's time is still to be filled in."""
        demand, running = self.demand, self.phases.running
        tpot_s = np.maximum.accumulate(Times.of(self.c, self.phases).plain_s)
        rates = self.busy / (demand.lengths.output * tpot_s)
        spread = 1 + bool(demand.rate) * (1 - tpot_s[0] / tpot_s) * loads.TAIL_Z / np.sqrt(running)
        strain = tpot_s * (spread if demand.tail else 1) / (demand.tpot_s or math.inf)
        whole, load = (demand.rate, rates) if demand.rate else (demand.concurrency or 1, running)
        replicas = demand.replicas or _enough(
            whole, min(_most(strain, load), load[-1] * (HEADROOM if demand.rate else 1))
        )
        mean_s, tail_s, each = (
            float(np.interp(whole / replicas, load, column)) for column in (tpot_s, tpot_s * spread, running)
        )
        rate = demand.rate or min(whole, replicas * each) / (demand.lengths.output * mean_s)
        return Sized(
            self, replicas, Latencies(0, mean_s, 0, tail_s, rate, whole), each, bool(whole / replicas <= load[-1])
        )

    def prefilling(self, decoders: Sized) -> Sized:
        """As the pool that prefills for those. A first token waits for its prompt's cache to cross the network."""
        times, demand, rate = Times.of(self.c, self.phases), self.demand, decoders.found.requests_per_s
        lanes = min(self.replica.how.devices * self.replica.how.stages, decoders.sizer.replica.how.devices)
        nbytes = decoder.kv_bytes(self.replica.model, self.replica.how._replace(devices=1), demand.lengths.prompt)
        moving_s = nbytes / (lanes * self.replica.cluster.network * LINK_SHARE)
        alone_s = times.front_s[0] + times.own_s[0] + moving_s + self.c["steps_waited"] * decoders.found.tpot_s
        service_s = max(times.packed_s[0], moving_s)
        rates = np.linspace(0, HEADROOM, POINTS) / service_s
        strain = (alone_s + loads.queue_s(rates, service_s)[demand.tail]) / (demand.ttft_s or math.inf)
        replicas = _enough(rate, _most(strain, rates))
        mean_s, tail_s = (float(alone_s + each) for each in loads.queue_s(rate / replicas, service_s))
        latency_s = mean_s + (demand.lengths.output - 1) * decoders.found.tpot_s
        rate = demand.rate or min(rate, (demand.concurrency or 1) / latency_s)
        found = decoders.found._replace(
            ttft_s=mean_s, ttft_p99_s=max(mean_s, tail_s), requests_per_s=rate, in_flight=rate * latency_s
        )
        return decoders._replace(found=found, prefill=(self.replica, replicas))
