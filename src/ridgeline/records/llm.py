"""Inference engines as measured here, each beside its bound and its forecast."""

from typing import Literal

import msgspec

from ridgeline import store
from ridgeline.records.hardware import Hardware

Stage = Literal["prefill", "decode"]
STAGES: tuple[Stage, Stage] = ("prefill", "decode")


class Pace(msgspec.Struct, frozen=True, kw_only=True):
    """The first three are measured, and the rest predicted.

    Rates are of the whole batch. Times are for the whole prompt in prefill, and for one token in decode.
    What needs a description of the model is None if its parts didn't add up, and a note says why.
    """

    tokens_per_s: float
    time_s: float
    spread: float | None
    bound_tokens_per_s: float | None = None
    bound_by: Literal["compute", "memory"] | None = None
    forecast_tokens_per_s: float | None = None
    forecast_low: float | None = None
    forecast_high: float | None = None

    @property
    def bound_share(self) -> float | None:
        return self.bound_tokens_per_s and self.tokens_per_s / self.bound_tokens_per_s


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    variant: str  # a quantisation for llama.cpp; plain, accelerated, int8 or int4 for transformers
    threads: int | None  # None on a GPU
    batch: int
    weight_bytes: int
    bytes_per_token: int | None  # what one decode step must read
    prefill: Pace
    decode: Pace

    def pace(self, stage: Stage) -> Pace:
        return self.prefill if stage == "prefill" else self.decode


class Knee(msgspec.Struct, frozen=True):
    """The fewest threads that come close to the best rate. `reached` is False if that is the most that was tried."""

    variant: str
    stage: Stage
    threads: int
    reached: bool


class EightBit(msgspec.Struct, frozen=True, kw_only=True):
    bytes_before: int
    bytes_after: int
    perplexity_before: float | None  # None without a tokenizer, or if the logits overflow
    perplexity_after: float | None
    tokens: int  # that the perplexities are over


class LlmReport(msgspec.Struct, kw_only=True):
    format: int = store.FORMAT
    name: str
    engine: str
    prompt: int
    tokens: int
    trials: list[Trial]
    knees: list[Knee] = []
    eight_bit: EightBit | None = None
    notes: list[str] = []
    hardware: Hardware  # at the most threads
