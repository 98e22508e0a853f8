"""A step's forecast on some hardware, and a decoder's under a serving engine."""

from typing import Literal

import msgspec

from ridgeline import store, units
from ridgeline.records.hardware import Hardware
from ridgeline.records.profile import BETWEEN_OPS, Row

Launch = Literal["eager", "graph"]
TIE = 1.02  # times within this factor are the same
USABLE_MEMORY = 0.9  # the rest goes on the driver, libraries' workspaces and fragmentation


class PredictedRow(Row, frozen=True, kw_only=True):
    """`time_s` is the forecast. It is 0, and `basis` says so, where the work is unknown."""

    basis: str  # the part of the model that gave the time
    validated: bool  # whether measurements of this kind of op, on this kind of hardware, stand behind it


class ServingPoint(msgspec.Struct, frozen=True, kw_only=True):
    batch: int
    context: int
    token_s: float  # a mean, with other requests' prompts between the steps
    low_s: float
    high_s: float
    step_s: float | None = None  # one decode step alone, which `floor_s` is for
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
    output_tokens: int | None = None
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
    memory: dict[str, int] | None = None  # the parts of that
    fits: bool | None
    attention: list[str]  # the backends that are assumed
    notes: list[str]
    rows: list[PredictedRow]
    serving: Serving | None = None
    hardware: Hardware

    @property
    def busy_s(self) -> float:
        """Without the time between ops."""
        return self.time_s - sum(row.time_s for row in self.rows if row.op == BETWEEN_OPS)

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
    model: str | None = None  # its class and its size
    settings: dict[str, str | int]
    notes: list[str]  # that hold for all of them
    predictions: list[Prediction]

    @property
    def verdict(self) -> str:
        """Of the fastest device that fits."""
        served = [(p.serving.decode, p) for p in self.predictions if p.serving and p.serving.decode.fits is not False]
        if not served:
            return self._of_the_step()
        point, best = min(served, key=lambda pair: pair[0].token_s)
        gpus = best.serving.tensor_parallel if best.serving else 1
        where = f"{gpus} x " * (gpus > 1) + best.hardware.title + ", the fastest" * (len(served) > 1)
        return f"{self._of_the_step()} Under a serving engine, a token takes {units.seconds(point.token_s)} on {where}."

    def _of_the_step(self) -> str:
        name, fitting = self.name, [each for each in self.predictions if each.fits is not False]
        if not fitting:
            roomiest = max(self.predictions, key=lambda each: each.hardware.memory_bytes or 0)
            usable = units.size(USABLE_MEMORY * (roomiest.hardware.memory_bytes or 0))
            where = "fits on none of these" if len(self.predictions) > 1 else "doesn't fit"
            return (
                f"A PyTorch step of {name} {where}: it needs {units.size(roomiest.peak_memory_bytes)}, and "
                f"{roomiest.hardware.title} has {usable} usable."
            )
        least_s = min(each.time_s for each in fitting)
        best, *tied = sorted((each for each in fitting if each.time_s <= TIE * least_s), key=lambda each: each.busy_s)
        text = (
            f"A PyTorch step of {name} takes {units.seconds(best.time_s)} on {best.hardware.title} (80% interval "
            f"{units.span(best.low_s, best.high_s)})"
        )
        if tied:
            others = units.listing([each.hardware.title for each in tied], most=3)
            text += f", and as long on {others}"
            if best.busy_s < best.time_s / TIE**2:
                text += f": {'both' if len(tied) == 1 else 'all'} wait for Python to issue ops. "
                text += f"The ops alone are fastest on {best.hardware.title}, at {units.seconds(best.busy_s)}"
        elif len(fitting) > 1:
            text += ", the fastest" + " that fits" * (len(fitting) < len(self.predictions))
        unfit = [each.hardware.title for each in self.predictions if each.fits is False]
        return text + "." + f" It doesn't fit on {units.listing(unfit, 'or', most=3)}." * bool(unfit)
