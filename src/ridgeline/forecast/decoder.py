"""A decoder as a serving engine sees it: what it stores, what a token reads, and the bytes of both.

It is plain data, free of torch and of any hardware. Parts that are alike are one record, with their number in `calls`.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from ridgeline import units
from ridgeline.errors import InputError
from ridgeline.records import Hardware
from ridgeline.records.ops import ITEM_BYTES

SCALE_BYTES = 2 / 128  # bytes a weight, for a 16-bit scale to each group of 128
QUANTISED_BYTES = {"int8": 1.0, "fp8": 1.0, "int4": 0.5 + SCALE_BYTES, "fp4": 0.5 + 1 / 16}  # fp4 has a byte to each 16
WEIGHT_BYTES = QUANTISED_BYTES | {"w8a8": 1.0}
# The formats whose inputs are rounded too: the dtype of their arithmetic, and the peak that it needs.
NARROW = {"fp8": ("fp8", "fp8"), "fp4": ("fp4x2", "fp4"), "w8a8": ("int8", "int8")}


class Unaccounted(InputError):
    """The parts of a model don't add up to the whole. The text is a clause that says what is missing."""


class Linear(NamedTuple):
    """A weight matrix, or a stack of experts' matrices. Those that read the same input, such as q, k and v, are one."""

    n: int
    k: int
    calls: int = 1
    experts: int = 1
    rows_a_token: float = 1  # for experts, the number that a token chooses
    head: bool = False
    stored_bytes: float | None = None  # a weight, where a file has settled that
    dtype: str | None = None  # and the arithmetic's
    reused: bool = False  # an earlier layer's weights, which take no more memory
    last_token_only: bool = False  # of a prompt, like the head

    @property
    def parameters(self) -> int:
        return 0 if self.reused else self.calls * self.experts * self.n * self.k


class Cache(NamedTuple):
    """What a layer keeps of past tokens: keys and values, a latent, or an indexer's keys."""

    calls: int
    kv_heads: int
    kept: int  # the elements of one head's entry
    window: int | None = None  # the most entries
    stride: int = 1  # the tokens that are compressed into an entry
    dtype: str | None = None  # where it isn't the model's

    def entries(self, context: int) -> int:
        """A window's include the token in flight. A compressed entry has its place from its first token on."""
        return min(-(-context // self.stride), self.window or context)


class Span(NamedTuple):
    """The entries of one cache that a query attends to."""

    limit: int | None = None  # a window, a chunk, or the top k that an indexer picks
    stride: int = 1
    chunked: bool = False  # it starts afresh every `limit` tokens

    def keys(self, context: int) -> int:
        """For the last token. A chunk is taken as full, so that cost never falls as the context grows."""
        return min(context // self.stride, self.limit or context)

    def pairs(self, context: int) -> int:
        """Of a query and a key, over a whole prompt."""
        if self.chunked and self.limit:
            chunks, rest = divmod(context, self.limit)
            return chunks * self.limit * (self.limit + 1) // 2 + rest * (rest + 1) // 2
        # Each count below the last is seen by `stride` queries, and the last by all the rest.
        last = self.keys(context)
        return self.stride * last * (last - 1) // 2 + last * (context + 1 - last * self.stride)


class Attention(NamedTuple):
    """A pass over a cache, which may be another layer's."""

    calls: int
    heads: int
    kv_heads: int
    width: int  # the multiply-adds for a head and a key: D + Dv
    read: int  # the cached elements for a key-value head and a key
    spans: tuple[Span, ...] = (Span(),)
    latent_width: int | None = None  # takes the place of `width` in decode, which never expands a latent
    indexes: bool = False  # it only picks the keys for another


class State(NamedTuple):
    """What a layer keeps for a sequence at any length: a recurrence's state, or a convolution's last inputs."""

    calls: int
    elements: int
    flops: int  # to advance it by a token, apart from contractions
    dtype: str | None = None  # where it isn't the model's


class Decoder(NamedTuple):
    parameters: int
    hidden: int
    layers: int
    positions: int | None
    linears: list[Linear]
    caches: list[Cache]
    attention: list[Attention]
    states: tuple[State, ...] = ()
    mixing_flops: int = 0  # a token's other contractions: short convolutions, and products with a state
    unused: tuple[tuple[str, int], ...] = ()  # parts that text never runs, such as a vision tower, and their parameters
    plain_attention: bool = True  # that torch's fused kernels can run: with no bias, sink or cap on its scores

    @property
    def active_parameters(self) -> int:
        idle = sum(e.parameters * (1 - e.rows_a_token / e.experts) for e in self.linears if e.experts > 1)
        return self.parameters - round(idle) - sum(count for _, count in self.unused)

    @property
    def experts(self) -> int:
        return max(each.experts for each in self.linears)

    @property
    def expert_layers(self) -> int:
        return sum(each.calls for each in self.linears if each.experts > 1 and each.n == self.hidden)

    def is_copied(self, linear: Linear) -> bool:
        """To every GPU of a tensor-parallel group: a router, or a projection down to a latent."""
        if linear.k != self.hidden or linear.experts > 1 or linear.head:
            return False
        if linear.n <= self.experts:
            return True
        if not any(layer.latent_width for layer in self.attention):
            return False
        latents = {each.k for each in self.linears if self.hidden not in (each.n, each.k)}
        return linear.n in latents or any(linear.n == cache.kept for cache in self.caches)


Part = TypeVar("Part", Linear, Cache, Attention, State)


def tally(parts: Iterable[Part]) -> list[Part]:
    """Joins those that are alike, which come with one call each."""
    return [part._replace(calls=count) for part, count in Counter(parts).items()]


class Deployment(NamedTuple):
    dtype: str
    weights: str | None = None  # None is `dtype`. Only linear layers change, and not the head.
    kv: str | None = None  # of the caches, and never of a state
    devices: int = 1  # that share each layer: tensor parallelism
    expert_ranks: int = 1  # groups of GPUs that have experts of their own
    attention_ranks: int = 1  # copies of all but the experts, each with sequences of its own
    stages: int = 1  # of a pipeline
    spared: tuple[float, float] = (0, 0)  # the shares that `weights` leaves alone: of other layers, and of experts
    widened: bool = False  # whether narrow weights are multiplied in `dtype`

    @property
    def gpus(self) -> int:
        return self.devices * self.attention_ranks * self.stages

    def on(self, hardware: Hardware) -> "Deployment":
        """An engine runs a format that the GPU has no arithmetic for as weights alone."""
        peaks, dtype = hardware.peak_flops, self.dtype
        if dtype == "bf16" and hardware.kind == "gpu" and not peaks.get(dtype) and peaks.get("fp16"):
            dtype = "fp16"
        needed = NARROW.get(self.weights or "")
        return self._replace(dtype=dtype, widened=bool(needed) and not (needed and peaks.get(needed[1])))

    def is_quantised(self, linear: Linear) -> bool:
        return self.weights in WEIGHT_BYTES and not linear.head and self.spared[linear.experts > 1] < 0.5

    def arithmetic(self, linear: Linear) -> str:
        narrow = self.is_quantised(linear) and not self.widened and NARROW.get(self.weights or "")
        return linear.dtype or (narrow[0] if narrow else self.dtype)

    def sharing(self, model: Decoder, linear: Linear) -> int:
        """The GPUs of a stage among which it is divided."""
        return (
            self.devices * self.attention_ranks
            if linear.experts > 1
            else 1
            if model.is_copied(linear)
            else self.devices
        )

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.dtype]

    def weight_item_bytes(self, linear: Linear) -> float:
        spared = 1 if linear.head else self.spared[linear.experts > 1]
        quantised = WEIGHT_BYTES.get(self.weights or "", self.item_bytes)
        return linear.stored_bytes or quantised + spared * (self.item_bytes - quantised)

    def kv_item_bytes(self, dtype: str | None = None) -> float:
        return QUANTISED_BYTES.get(self.kv or "") or ITEM_BYTES[self.kv or dtype or self.dtype]

    def state_item_bytes(self, state: State) -> int:
        return ITEM_BYTES[state.dtype or self.dtype]


def fault(model: Decoder, how: Deployment) -> str | None:
    """Why an engine would refuse to lay the model out so."""
    tp, ranks = how.devices, how.devices * how.attention_ranks
    # An indexer has fewer heads than the layer that it serves, and is copied if they don't divide.
    layers = [each for each in model.attention if not each.indexes]

    def takes(count: int) -> bool:
        return all(e.heads % count == 0 and (e.kv_heads % count == 0 or count % e.kv_heads == 0) for e in layers)

    if not takes(tp):
        uneven = next((f"{e.heads} attention" for e in layers if e.heads % tp), f"{layers[0].kv_heads} key-value")
        choices = units.listing([str(count) for count in range(1, layers[0].heads + 1) if takes(count)], "or", most=12)
        return f"--tp {tp} can't share {uneven} heads equally. Use {choices}."
    if how.stages > model.layers:
        return f"--pp {how.stages} is more than the model's {units.plural(model.layers, 'layer')}."
    if model.experts == 1 and how.expert_ranks > 1:
        return "--ep spreads experts over GPUs, and this model has none."
    if model.experts == 1 and how.attention_ranks > 1:
        return "--dp copies all but the experts, and this model has none. Use --replicas."
    if ranks % how.expert_ranks:
        return f"--ep {how.expert_ranks} must divide --tp times --dp, which is {ranks}."
    if model.experts % how.expert_ranks:
        return f"--ep {how.expert_ranks} can't share {model.experts} experts equally. Use a number that divides it."
    return None


def weight_bytes(model: Decoder, how: Deployment) -> int:
    saved = sum(each.parameters * (how.item_bytes - how.weight_item_bytes(each)) for each in model.linears)
    return round(model.parameters * how.item_bytes - saved)


def largest_stage(model: Decoder, stages: int) -> float:
    """Its share of the layers."""
    return math.ceil(model.layers / stages) / model.layers


def weight_bytes_a_gpu(model: Decoder, how: Deployment) -> float:
    linears = [(each.parameters * how.weight_item_bytes(each), how.sharing(model, each)) for each in model.linears]
    rest = weight_bytes(model, how) - sum(nbytes for nbytes, _ in linears)
    return (sum(nbytes / gpus for nbytes, gpus in linears) + rest / how.devices) * largest_stage(model, how.stages)


def _entry_bytes(cache: Cache, how: Deployment) -> float:
    """On all the devices. With more devices than key-value heads, those are copied."""
    heads = math.ceil(cache.kv_heads / how.devices) * how.devices
    return cache.calls * heads * cache.kept * how.kv_item_bytes(cache.dtype)


def kv_bytes_per_token(model: Decoder, how: Deployment) -> int:
    """While the context is within every window."""
    return round(sum(_entry_bytes(each, how) / each.stride for each in model.caches))


def state_bytes(model: Decoder, how: Deployment) -> int:
    return sum(each.calls * each.elements * how.state_item_bytes(each) for each in model.states)


def kv_bytes(model: Decoder, how: Deployment, context: int) -> int:
    """All that one sequence keeps, its state included."""
    cached = sum(_entry_bytes(each, how) * each.entries(context) for each in model.caches)
    return round(cached) + state_bytes(model, how)
