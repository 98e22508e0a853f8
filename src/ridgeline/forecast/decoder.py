"""A decoder as a serving engine sees it: what it stores, what a token reads, and the bytes of both.

It is plain data, free of torch and of any hardware. Parts that are alike are one record, with their number in `calls`.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from ridgeline.errors import InputError
from ridgeline.records.ops import ITEM_BYTES

SCALE_BYTES = 2 / 128  # bytes a weight, for a 16-bit scale to each group of 128
QUANTISED_BYTES = {"int8": 1.0, "fp8": 1.0, "int4": 0.5 + SCALE_BYTES, "fp4": 0.5 + 1 / 16}  # fp4 has a byte to each 16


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

    @property
    def active_parameters(self) -> int:
        idle = sum(e.parameters * (1 - e.rows_a_token / e.experts) for e in self.linears if e.experts > 1)
        return self.parameters - round(idle) - sum(count for _, count in self.unused)


Part = TypeVar("Part", Linear, Cache, Attention, State)


def tally(parts: Iterable[Part]) -> list[Part]:
    """Joins those that are alike, which come with one call each."""
    return [part._replace(calls=count) for part, count in Counter(parts).items()]


class Deployment(NamedTuple):
    dtype: str
    weights: str | None = None  # None is `dtype`. Only linear layers change, and not the head.
    kv: str | None = None  # of the caches, and never of a state
    devices: int = 1

    @property
    def item_bytes(self) -> int:
        return ITEM_BYTES[self.dtype]

    def weight_item_bytes(self, linear: Linear) -> float:
        quantised = None if linear.head else QUANTISED_BYTES.get(self.weights or "")
        return linear.stored_bytes or quantised or self.item_bytes

    def kv_item_bytes(self, dtype: str | None = None) -> float:
        return QUANTISED_BYTES.get(self.kv or "") or ITEM_BYTES[self.kv or dtype or self.dtype]

    def state_item_bytes(self, state: State) -> int:
        return ITEM_BYTES[state.dtype or self.dtype]


def weight_bytes(model: Decoder, how: Deployment) -> int:
    saved = sum(each.parameters * (how.item_bytes - how.weight_item_bytes(each)) for each in model.linears)
    return round(model.parameters * how.item_bytes - saved)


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
