"""A step's forecast on some hardware, and a decoder's under a serving engine."""

from typing import Literal

import msgspec

from ridgeline import store, units
from ridgeline.records.hardware import Hardware
from ridgeline.records.profile import Row

Launch = Literal["eager", "graph"]
USABLE_MEMORY = 0.9  # the rest goes on the driver, libraries' workspaces and fragmentation


class PredictedRow(Row, frozen=True, kw_only=True):
    """`time_s` is the forecast. It is 0, and `basis` says so, where the work is unknown."""

    basis: str  # the part of the model that gave the time
    validated: bool  # whether measurements of this kind of op, on this kind of hardware, stand behind it


class ServingPoint(msgspec.Struct, frozen=True, kw_only=True):
    batch: int
    context: int
    token_s: float  # one decode step, which gives every sequence a token
    low_s: float
    high_s: float
    floor_s: float
    tokens_per_s: float
    bound: Literal["compute", "memory"]
    memory_bytes: int  # on each device
    fits: bool | None


class Serving(msgspec.Struct, frozen=True, kw_only=True):
    """Bytes are of all the devices together, unless they say otherwise."""

    engine: str
    batch: int
    context: int
    tensor_parallel: int
    weights: str
    kv: str
    parameters: int
    active_parameters: int  # that one token meets
    weight_bytes: int
    kv_bytes_per_token: int  # while the context is within every sliding window
    kv_bytes: int  # at this batch and context
    prefill_flops: int  # matmul FLOPs, with logits for the last position only
    decode_flops: int
    first_token_s: float
    first_token_low_s: float
    first_token_high_s: float
    decode: ServingPoint
    all_reduce_s: float  # the part of a decode step
    largest_batch: int | None
    compute_bound_batch: int | None  # for the weights' matmuls
    points: list[ServingPoint]
    notes: list[str]


class Prediction(msgspec.Struct, kw_only=True):
    """Times are predicted, for one call. `low_s` to `high_s` is meant to hold the real time four times in five."""

    format: int = store.FORMAT
    name: str
    settings: dict[str, str | int] = {}
    launch: Launch
    time_s: float
    low_s: float
    high_s: float
    floor_s: float
    flops: int
    matmul_flops: int
    bytes: int
    peak_memory_bytes: int | None
    fits: bool | None
    attention: list[str]  # the backends that are assumed
    notes: list[str]
    rows: list[PredictedRow]
    serving: Serving | None = None
    hardware: Hardware

    @property
    def verdict(self) -> str:
        return (
            f"{units.seconds(self.time_s)} predicted on {self.hardware.title} (80% interval {units.seconds(self.low_s)}"
            f" to {units.seconds(self.high_s)}), against a floor of {units.seconds(self.floor_s)}."
        ) + " It doesn't fit in that memory." * (self.fits is False)

    def __repr__(self) -> str:
        return f"<Prediction of {self.name}: {self.verdict}>"


class Forecast(msgspec.Struct, kw_only=True):
    """One workload on several devices."""

    format: int = store.FORMAT
    name: str
    settings: dict[str, str | int]
    notes: list[str]  # that hold for all of them
    predictions: list[Prediction]
