"""Replays a log of requests through an engine's scheduler, step by step.

Each step decodes all that run, and gives the rest of its tokens to prompts in their order of arrival. A request is let
in when the batch and the cache have room for it.
"""

import heapq
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ridgeline.forecast import decoder, engine_steps, loads
from ridgeline.forecast.engine_steps import Mix, Parts
from ridgeline.forecast.gpu_kernels import Number, Terms
from ridgeline.forecast.loads import Lengths, Replica
from ridgeline.planning.request_logs import Log

POINTS = 14  # along each axis of the table of steps


class Replayed(NamedTuple):
    """For each request."""

    ttft_s: NDArray[np.float64]
    tpot_s: NDArray[np.float64]  # of those that have a second token
    latency_s: NDArray[np.float64]
    span_s: float


def _place(axis: Sequence[float], value: float) -> tuple[int, float]:
    at = min(len(axis) - 2, max(0, bisect_right(axis, value) - 1))
    return at, (value - axis[at]) / (axis[at + 1] - axis[at])


class Steps:
    """A table of steps' times for mean lengths. Attention is scaled from there, by the keys that it reads."""

    def __init__(self, c: Terms, replica: Replica, lengths: Lengths) -> None:
        ranks, self._replica, self._lengths = replica.how.attention_ranks, replica, lengths
        most = max(2, replica.max_sequences * ranks), max(2, replica.max_step_tokens * ranks)
        self._decodes, self._tokens = ([0.0, *np.geomspace(1, each, POINTS).tolist()] for each in most)
        decodes, tokens = (each.ravel() for each in np.meshgrid(self._decodes, self._tokens, indexing="ij"))
        local = np.maximum(np.minimum(1, decodes), decodes / ranks)

        def parts(tokens: Number) -> Parts:
            own = np.maximum(np.minimum(tokens, min(lengths.queries, replica.max_step_tokens)), tokens / ranks)
            mix = Mix(
                np.maximum(local, own == 0),
                own,
                np.maximum(1, decodes + tokens),
                lengths.context,
                lengths.queries,
                lengths.prompt,
            )
            return engine_steps.parts_of(replica.model, replica.how, replica.cluster, mix)

        plain, mixed = parts(0 * tokens), parts(tokens)
        step_s = loads.scaled_step_s(c, plain, 0, "decode_scale")
        step_s += (tokens > 0) * loads.stalled_s(c, plain, mixed, decodes + 1)
        shares_s = engine_steps.shares_s(c, mixed)
        columns = step_s, shares_s["decode"] * c.get("decode_scale", 1), shares_s["prefill"] * c.get("prefill_scale", 1)
        self._table = np.stack(columns, axis=-1).reshape(POINTS + 1, POINTS + 1, 3).tolist()
        self._keys = cache(self._keys_at)

    def _keys_at(self, context: int) -> float:
        layers = self._replica.model.attention
        return 1 + sum(
            each.calls * each.kv_heads * each.read * span.keys(context) for each in layers for span in each.spans
        )

    def time_s(self, decodes: int, context: float, tokens: int, position: float) -> float:
        """`position` is the mean of the prompt tokens'."""
        (row, down), (column, across) = _place(self._decodes, decodes), _place(self._tokens, tokens)
        usual = self._lengths
        weights = (
            1,
            self._keys(int(context)) / self._keys(usual.context) - 1,
            self._keys(int(position)) / self._keys(usual.prompt - usual.queries // 2) - 1,
        )
        corners = (
            (0, 0, (1 - down) * (1 - across)),
            (0, 1, (1 - down) * across),
            (1, 0, down * (1 - across)),
            (1, 1, down * across),
        )
        total_s = 0.0
        for below, beside, share in corners:
            step_s, decode_s, prefill_s = self._table[row + below][column + beside]
            total_s += share * (step_s + weights[1] * decode_s + weights[2] * prefill_s)
        return total_s


class _Lane:
    """One scheduler. Each stage of a pipeline keeps one busy."""

    def __init__(self, steps: Steps, replica: Replica, room_bytes: float, prefix_hit: float) -> None:
        self._steps, self._replica, self._room_bytes, self._prefix_hit = steps, replica, room_bytes, prefix_hit
        self._held_bytes = cache(lambda context: decoder.kv_bytes(replica.model, replica.how, context))

    def run(self, arrivals_s: list[float], prompts: list[int], outputs: list[int]) -> tuple[list[float], list[float]]:
        """When each request has its first token, and its last."""
        count, ranks = len(prompts), self._replica.how.attention_ranks
        first_s, last_s = [0.0] * count, [0.0] * count
        # Answers grow and end at different times, so on the whole each needs room for half of its own.
        needs = [self._held_bytes(prompt + output // 2) for prompt, output in zip(prompts, outputs, strict=True)]
        prefilling, decoding = (
            deque[list[int]](),
            list[tuple[int, int]](),
        )  # a request and its tokens done; its last step
        now_s, free_bytes, admitted, step, contexts = 0.0, self._room_bytes, 0, 0, 0
        while admitted < count or prefilling or decoding:
            if not (prefilling or decoding):
                now_s = max(now_s, arrivals_s[admitted])
            budget = max(1, self._replica.max_step_tokens * ranks - len(decoding))
            tokens, positions, ready = 0, 0.0, list[int]()
            while tokens < budget:
                if not prefilling:
                    running = len(decoding) + len(ready)
                    has_come = admitted < count and arrivals_s[admitted] <= now_s
                    if (
                        not has_come
                        or running >= self._replica.max_sequences * ranks
                        or (running and needs[admitted] > free_bytes)
                    ):
                        break
                    prefilling.append([admitted, min(prompts[admitted] - 1, int(prompts[admitted] * self._prefix_hit))])
                    free_bytes, admitted = free_bytes - needs[admitted], admitted + 1
                request, done = prefilling[0]
                chunk = min(budget - tokens, prompts[request] - done)
                tokens, positions, prefilling[0][1] = (
                    tokens + chunk,
                    positions + chunk * (done + chunk / 2),
                    done + chunk,
                )
                if done + chunk == prompts[request]:
                    ready.append(prefilling.popleft()[0])

            # Plain steps are alike until a request ends or arrives, so they are taken together.
            repeats, context = 1, contexts / max(1, len(decoding))
            if not tokens:
                repeats = decoding[0][0] - step
                if admitted < count and arrivals_s[admitted] > now_s:
                    until_s = arrivals_s[admitted] - now_s
                    repeats = min(repeats, 1 + int(until_s / self._steps.time_s(len(decoding), context, 0, 0)))
            now_s += repeats * self._steps.time_s(
                len(decoding), context + repeats / 2, tokens, positions / max(1, tokens)
            )
            step, contexts = step + repeats, contexts + repeats * len(decoding)
            for request in ready:
                first_s[request], contexts = now_s, contexts + prompts[request] + 1
                heapq.heappush(decoding, (step + outputs[request] - 1, request))
            while decoding and decoding[0][0] <= step:
                _, request = heapq.heappop(decoding)
                last_s[request], free_bytes = now_s, free_bytes + needs[request]
                contexts -= prompts[request] + outputs[request]
        return first_s, last_s


def replay(c: Terms, replica: Replica, steps: Steps, lengths: Lengths, log: Log, replicas: int) -> Replayed:
    """Requests go to the replicas in turn."""
    assert log.arrivals_s is not None
    room, lanes = replica.room(lengths.context), replicas * replica.how.stages
    room_bytes = (room or np.inf) * decoder.kv_bytes(replica.model, replica.how, lengths.context) / replica.how.stages
    lane = _Lane(steps, replica, room_bytes, 1 - lengths.queries / lengths.prompt)
    first_s, last_s = np.zeros((2, len(log.prompts)))
    for at in range(min(lanes, len(log.prompts))):
        own = slice(at, None, lanes)
        first_s[own], last_s[own] = lane.run(
            *(each[own].tolist() for each in (log.arrivals_s, log.prompts, log.outputs))
        )
    gaps_s = (last_s - first_s)[log.outputs > 1] / (log.outputs[log.outputs > 1] - 1)
    tpot_s = gaps_s if gaps_s.size else np.array([steps.time_s(1, lengths.context, 0, 0)])
    # An engine schedules a step while the last still runs, and streams a token while the next does.
    front_s = loads.front_s(c, log.prompts) + max(0, c["steps_waited"] - 0.5) * steps.time_s(1, lengths.context, 0, 0)
    return Replayed(first_s - log.arrivals_s + front_s, tpot_s, last_s - log.arrivals_s + front_s, float(last_s.max()))
