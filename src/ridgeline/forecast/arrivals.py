"""One replica's latencies when requests arrive at random, and a balancer hands them to several replicas in turn."""

from typing import NamedTuple

import numpy as np

from ridgeline.forecast.gpu_kernels import Number, Terms
from ridgeline.forecast.loads import TAIL, TAIL_Z, Latencies, Phases, Times

FULLEST = 0.999  # a queue's utilisation, beyond which its wait has no mean


def _wait_s(chance: Number, waiting_s: Number) -> tuple[Number, Number]:
    """The mean and the 99th percentile, where one who has to wait does so for an exponential time."""
    return chance * waiting_s, waiting_s * np.log(np.maximum(1, chance / (1 - TAIL)))


def queue_s(rate: Number, service_s: Number, replicas: int) -> tuple[Number, Number]:
    """At one server with a fixed time for each request, by Krämer and Langenbach-Belz's approximation.

    Taking turns evens the arrivals out: the variance of the gaps between them is a Poisson process's over `replicas`.
    """
    busy, variance = np.clip(rate * service_s, 1e-9, FULLEST), 1 / replicas
    evenness = np.exp(-2 * (1 - busy) * (1 - variance) ** 2 / (3 * busy * variance))
    return _wait_s(busy * evenness, variance * service_s / (2 * (1 - busy)))


class Curve(NamedTuple):
    """The rates that keep a mean of `busy` requests running. That goes from 0 to the replica's capacity."""

    busy: Number
    rates: Number
    running: Number  # as a request finds it, itself included
    tpot_s: Number
    alone_s: Number  # the first token, with no queue
    packed_s: float
    output: float

    @staticmethod
    def of(c: Terms, phases: Phases, busy: Number) -> "Curve":
        times = Times.of(c, phases)
        tpot_s = np.maximum.accumulate(times.plain_s + times.stall_s)
        serving_s = np.maximum(times.own_s + (phases.output - 1) * tpot_s, busy * times.packed_s)
        alone_s = times.front_s + times.own_s + c["steps_waited"] * times.plain_s * np.minimum(1, phases.running - 1)
        rates = np.maximum.accumulate(busy / serving_s)
        return Curve(busy, rates, phases.running, tpot_s, alone_s, times.packed_s[0], phases.output[0])

    @property
    def most(self) -> float:
        return float(self.rates[-1])

    def at(self, rate: Number, replicas: int) -> Latencies:
        """`rate` is one replica's."""
        rate = np.minimum(rate, self.most)
        busy, tpot_s, alone_s = (np.interp(rate, self.rates, each) for each in (self.busy, self.tpot_s, self.alone_s))
        full = np.minimum(FULLEST, rate / self.most)
        # Sakasegawa's approximation, for the wait for a place in the batch.
        blocked = full ** (np.sqrt((2 * self.busy[-1] + 2) * replicas) - 1)
        waits_s = queue_s(rate, self.packed_s, replicas), _wait_s(blocked, 1 / (2 * replicas * self.most * (1 - full)))
        ttft_s, ttft_p99_s = (alone_s + np.maximum(*pair) for pair in zip(*waits_s, strict=True))
        # A request's neighbours vary in number, and more of them make each other stay longer.
        feedback = np.clip(1 - self.tpot_s[0] / tpot_s, 0, 0.9)
        spread = feedback * TAIL_Z / np.sqrt(np.maximum(0.25, busy * replicas) * (1 - feedback))
        tpot_p99_s = np.minimum(tpot_s * (1 + spread), np.maximum(self.tpot_s[-1], 2 * tpot_s))
        in_flight = rate * (ttft_s + (self.output - 1) * tpot_s)
        return Latencies(ttft_s, tpot_s, np.maximum(ttft_s, ttft_p99_s), tpot_p99_s, rate, in_flight)
