"""One replica's latencies under continuous batching with chunked prefill, in closed form.

A request decodes beside `others`. Whenever one of those ends, a new prompt takes its place, and rides along in the next
steps, which it makes longer. So the time a token is the mean of plain steps and of mixed ones.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ridgeline.forecast import backends, coefficients, decoder, engine_steps
from ridgeline.forecast.collectives import Cluster
from ridgeline.forecast.decoder import Decoder, Deployment
from ridgeline.forecast.engine_steps import Mix, Parts
from ridgeline.forecast.gpu_kernels import Number, Terms
from ridgeline.records.prediction import USABLE_MEMORY

ENGINES = ("vllm", "sglang", "trtllm")
MAX_SEQUENCES, MAX_STEP_TOKENS = 2048, 8192
ROUNDS = 10  # requests that each user sends, as in common benchmarks
RUNTIME_BYTES = 1.2e9  # an engine's CUDA graphs, workspaces and communication buffers
ACTIVATION_TOKENS = 2048
MOST_MEMORY, LEAST_CACHE = 0.95, 0.1  # shares of a GPU's memory
TAIL, TAIL_Z = 0.99, 2.33
DOUBT = math.log(1.3)  # judged, for each way in which a replica is unlike all the measured runs


class Lengths(NamedTuple):
    """Means, in tokens."""

    prompt: int
    output: int
    context: int  # that a decode step sees
    queries: int  # of the prompt, less what the prefix cache has

    @staticmethod
    def of(prompt: int, output: int, prefix_hit: float = 0) -> "Lengths":
        return Lengths(prompt, output, prompt + output // 2, max(1, round(prompt * (1 - prefix_hit))))


class Phases(NamedTuple):
    """The steps of a replica at each of several loads."""

    plain: Parts
    mixed: Parts
    own: Parts  # one with a chunk of a request's own prompt
    packed: Parts  # one that is full of prompts
    mixed_share: Number  # of the steps
    chunks: Number  # of a prompt
    packed_steps: Number  # that a prompt is worth
    running: Number
    prompt: Number
    output: Number


class Latencies(NamedTuple):
    """Means over requests, unless they say otherwise."""

    ttft_s: Number
    tpot_s: Number
    ttft_p99_s: Number
    tpot_p99_s: Number
    requests_per_s: Number
    in_flight: Number


class Replica(NamedTuple):
    model: Decoder
    how: Deployment
    cluster: Cluster
    max_sequences: int = MAX_SEQUENCES
    max_step_tokens: int = MAX_STEP_TOKENS
    memory_share: float = USABLE_MEMORY

    def roomier(self) -> "Replica":
        """Where the weights leave little room for a cache, one lets the engine have more of the memory."""
        taken = sum(self.memory(0, ACTIVATION_TOKENS).values()) / (self.cluster.hardware.memory_bytes or math.inf)
        return self._replace(memory_share=min(MOST_MEMORY, max(USABLE_MEMORY, round(taken + LEAST_CACHE, 2))))

    def memory(self, sequences: float, context: int) -> dict[str, float]:
        """The bytes on each GPU. Beside the weights and the cache lie a chunk's activations and all the logits."""
        model, how = self.model, self.how
        widest = max((each.rows_a_token * (each.n + each.k) for each in model.linears if not each.head), default=0)
        logits = 4 * sum(each.n for each in model.linears if each.head)
        local = math.ceil(sequences / how.attention_ranks)
        working = min(ACTIVATION_TOKENS, context) * widest * how.item_bytes + local * logits
        return {
            "weights": decoder.weight_bytes_a_gpu(model, how),
            "kv_cache": local
            * decoder.kv_bytes(model, how, context)
            / how.devices
            * decoder.largest_stage(model, how.stages),
            "runtime": working / how.devices + RUNTIME_BYTES * (self.cluster.hardware.kind == "gpu"),
        }

    def room(self, context: int) -> int | None:
        """For so many sequences in memory."""
        if not (memory := self.cluster.hardware.memory_bytes):
            return None
        empty, one = (sum(self.memory(count, context).values()) for count in (0, 1))
        return max(0, int((self.memory_share * memory - empty) / (one - empty))) * self.how.attention_ranks

    def capacity(self, lengths: Lengths) -> tuple[int, str]:
        """The most requests that run at once, and what stops more. One that doesn't fit is taken to hold any number."""
        lanes, room = self.how.attention_ranks * self.how.stages, self.room(lengths.context)
        fed = self.max_step_tokens * lengths.output / (lengths.queries + lengths.output)
        limits = {"the batch size": self.max_sequences * lanes, "throughput": 1 + int(fed * lanes)}
        limits |= {"the KV cache": room} if room else {}
        return min((count, name) for name, count in limits.items())

    def phases(self, lengths: Lengths, others: Number) -> Phases:
        """Each stage of a pipeline works on a batch of its own, so a request meets only a part of the others."""
        ranks, most, others = self.how.attention_ranks, self.max_step_tokens, np.atleast_1d(np.asarray(others, float))
        batch, chunks = np.maximum(1, (others + 1) / self.how.stages), math.ceil(lengths.queries / most)
        local, chunk, zero = np.maximum(1, batch / ranks), lengths.queries / chunks, np.zeros_like(others)
        arrivals = np.maximum(1e-12, others / self.how.stages / lengths.output)  # in a step
        tokens = arrivals * lengths.queries
        share = np.minimum(1, np.maximum(-chunks * np.expm1(-arrivals), tokens / (most * ranks)))
        steps = (
            (local, zero, batch),
            (local, np.maximum(chunk, tokens / share / ranks), batch + tokens / share),
            (local - 1, zero + chunk, batch - 1 + chunk),
            (zero, zero + most, zero + most * ranks),
        )
        decodes, prompt_tokens, all_tokens = map(np.concatenate, zip(*steps, strict=True))
        mix = Mix(decodes, prompt_tokens, all_tokens, lengths.context, lengths.queries, lengths.prompt)
        parts = engine_steps.parts_of(self.model, self.how, self.cluster, mix)
        plain, mixed, own, packed = ({name: v.reshape(4, -1)[at] for name, v in parts.items()} for at in range(4))
        worth = lengths.queries / (most * ranks * self.how.stages)
        return Phases(
            plain,
            mixed,
            own,
            packed,
            share,
            zero + chunks,
            zero + worth,
            others + 1,
            zero + lengths.prompt,
            zero + lengths.output,
        )


def errors(replica: Replica, *, is_pooled: bool = False) -> tuple[float, float, list[str]]:
    """The half-widths of 80% intervals for the first token and for each later one, and what widens them."""
    hardware, how, fitted = replica.cluster.hardware, replica.how, coefficients.calibrated("engine").errors
    unmeasured = {
        "AMD GPUs": backends.is_amd(hardware),
        "Apple GPUs": backends.is_apple(hardware),
        "CPUs": hardware.kind == "cpu",
        "GPUs before Ampere": hardware.kind == "gpu" and not hardware.peak_flops.get("bf16"),
        "pipelines": how.stages > 1,
        "data-parallel attention": how.attention_ranks > 1,
        "replicas that span nodes": how.gpus > replica.cluster.node_gpus,
        "separate prefill and decode pools": is_pooled,
    }
    doubts = [name for name, holds in unmeasured.items() if holds]
    return (
        math.hypot(fitted["ttft"], *[DOUBT] * len(doubts)),
        math.hypot(fitted["tpot"], *[DOUBT] * len(doubts)),
        doubts,
    )


def token_shares(c: Terms, phases: Phases, *, decodes_only: bool = False) -> dict[str, float]:
    """Of the time a token, for phases at one load."""
    times, spent = Times.of(c, phases), defaultdict[str, float](float)
    for name, time_s in engine_steps.shares_s(c, phases.plain).items():
        spent[engine_steps.LIMITS[name]] += time_s.item()
    spent["scheduling and sampling"] = engine_steps.host_s(c, phases.plain).item()
    spent["other requests' prompts"] = (not decodes_only) * (times.stall_s / times.plain_s).item() * sum(spent.values())
    return {name: s / sum(spent.values()) for name, s in sorted(spent.items(), key=lambda pair: -pair[1]) if s}


def scaled_step_s(c: Terms, parts: Parts, launched: Number, scale: str) -> Number:
    """A user's own measurements may give `c` a decode_scale and a prefill_scale."""
    return np.maximum(parts["floor"], engine_steps.step_s(c, parts, launched) * c.get(scale, 1))


def stalled_s(c: Terms, plain: Parts, mixed: Parts, running: Number) -> Number:
    """What a prompt adds to a step. With many requests, prompts come in bunches that share one launch."""
    mixed_s = scaled_step_s(c, mixed, running ** -c["launch_sharing"], "prefill_scale")
    added_s = np.maximum(0, mixed_s - scaled_step_s(c, plain, 0, "prefill_scale"))
    return added_s + c["unmixed"] * scaled_step_s(c, plain, 0, "decode_scale")  # some such steps decode nothing


def front_s(c: Terms, prompt: Number) -> Number:
    """A first token's time outside the engine's steps: HTTP, tokenising and streaming."""
    return 1e-3 * c["first_token_ms"] + 1e-6 * c["prompt_token_us"] * prompt


class Times(NamedTuple):
    plain_s: Number
    stall_s: Number  # that others' prompts add to a mean step
    own_s: Number
    packed_s: Number  # a prompt's, among others
    front_s: Number

    @staticmethod
    def of(c: Terms, phases: Phases) -> "Times":
        return Times(
            scaled_step_s(c, phases.plain, 0, "decode_scale"),
            phases.mixed_share * stalled_s(c, phases.plain, phases.mixed, phases.running),
            phases.chunks * scaled_step_s(c, phases.own, 1, "prefill_scale"),
            phases.packed_steps * scaled_step_s(c, phases.packed, 1, "prefill_scale"),
            phases.plain["hosted"] * front_s(c, phases.prompt),
        )


def closed_loop(c: Terms, phases: Phases, users: Number, rounds: float = ROUNDS) -> Latencies:
    """`users` start together, and each sends `rounds` requests in turn. `phases` are for as many of them as can run."""
    times, running = Times.of(c, phases), phases.running
    # The first prompts queue behind one another, where later ones would have stalled each other's tokens.
    tpot_s = times.plain_s + times.stall_s * (1 - 0.5 / rounds)
    burst_s = (running - 1) * (times.packed_s + phases.plain["hosted"] * 1e-3 * c["admitting_ms"])
    alone_s = times.front_s + times.own_s + c["steps_waited"] * times.plain_s * (running > 1)
    # Requests that began together tend to end together, so later prompts come in bunches too.
    bunched_s = c["bunching"] * times.packed_s * np.log(running)
    serving_s = times.own_s + (phases.output - 1) * tpot_s
    turn_s = np.maximum(users / running * serving_s, users * times.packed_s)  # for every user to be served once
    waiting_s = (turn_s - serving_s) * (1 - 0.5 / rounds)
    ttft_s = alone_s + bunched_s + burst_s / (2 * rounds) + waiting_s
    latest_s = np.maximum(burst_s * max(0, 1 - (1 - TAIL) * rounds), 2 * bunched_s + burst_s / (2 * rounds))
    tpot_p99_s = tpot_s + times.stall_s * np.minimum(1, TAIL_Z / np.sqrt(running))
    rate = users / np.maximum(turn_s, ttft_s + (phases.output - 1) * tpot_s)
    return Latencies(
        ttft_s, tpot_s, np.maximum(ttft_s, alone_s + latest_s + turn_s - serving_s), tpot_p99_s, rate, users
    )
