"""Sets a step's ops on some hardware, and adds them up to a Prediction."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, get_args

import msgspec

from ridgeline import units
from ridgeline.cost import floors
from ridgeline.cost.floors import Floor
from ridgeline.cost.residency import traffic_of_step
from ridgeline.cost.rows import bound_of
from ridgeline.errors import InputError
from ridgeline.forecast import coefficients
from ridgeline.forecast.coefficients import Estimate
from ridgeline.forecast.cpu import Cpu
from ridgeline.forecast.gpu import MUCH_DOUBT, Gpu
from ridgeline.forecast.step import Step
from ridgeline.hardware import catalogue
from ridgeline.records import BETWEEN_OPS, Hardware, OpGroup, Row
from ridgeline.records.prediction import USABLE_MEMORY, Launch, PredictedRow, Prediction
from ridgeline.records.profile import WAITING_FAMILIES

HOST_DOUBT = math.log(1.7)  # judged: hosts, and the Python between ops, vary this much
# All of a GPU's kernels err together, with its clocks. On a card that takes its power from the slot alone, those depend
# on the server's cooling. Both are judged from whole models' errors on GPUs that were left out of the fit.
GPU_ERROR, SMALL_CARD_ERROR, SLOT_WATTS = 0.125, 0.42, 75
NOTABLE_SHARE = 0.03
UNKNOWN = "unknown"
NEEDS_UNITS = {"bf16": "bf16", "fp16": "fp16", "fp64": "fp64", "fp8": "fp8", "fp4x2": "fp4", "int8": "int8"}


class Timed(NamedTuple):
    ops: OpGroup
    floor: Floor | None  # of one call
    estimate: Estimate

    @property
    def time_s(self) -> float:
        return self.ops.calls * self.estimate.time_s


def parse_launch(text: object) -> Launch:
    for launch in get_args(Launch):
        if isinstance(text, str) and text.strip().lower() == launch:
            return launch  # type: ignore[no-any-return]
    raise InputError(f"Unknown launch {text!r:.40}. Choose eager, or graph for a replayed CUDA graph.")


def fits(nbytes: int | None, hardware: Hardware) -> bool | None:
    return None if nbytes is None or not hardware.memory_bytes else nbytes <= USABLE_MEMORY * hardware.memory_bytes


def check_dtype(dtype: str | None, hardware: Hardware) -> None:
    """A CPU widens what it lacks. A GPU's libraries refuse it, or emulate it at a rate that no datasheet gives."""
    needed = NEEDS_UNITS.get(dtype or "")
    if needed and hardware.kind == "gpu" and not hardware.peak_flops.get(needed):
        has = [name for name in ("fp32", "fp16", "bf16") if hardware.peak_flops.get(name)]
        use = f"Use {units.listing(has, 'or')}"
        if hardware.method == catalogue.METHOD and needed != "fp64":
            raise InputError(f"{hardware.name} has no {needed} arithmetic. {use}, or choose other hardware.")
        raise InputError(f"{hardware.name} has no {needed} peak in its description. {use}, or give one in a file.")


def able(devices: Sequence[Hardware], dtypes: Collection[str | None], notes: list[str]) -> list[Hardware]:
    """Those that have all the dtypes. If any has, one that lacks only bf16 gets fp16, and `notes` names the others."""

    def lack(device: Hardware, wanted: Iterable[str | None]) -> InputError | None:
        try:
            for dtype in wanted:
                check_dtype(dtype, device)
        except InputError as error:
            return error
        return None

    errors = [lack(device, dtypes) for device in devices]
    if errors[0] and all(errors):
        raise errors[0]
    halves = ["fp16" if dtype == "bf16" else dtype for dtype in dtypes]
    kept = [device for device, error in zip(devices, errors, strict=True) if not (error and lack(device, halves))]
    notes += (
        f"{str(e).partition('. ')[0]}, so it is left out."
        for d, e in zip(devices, errors, strict=True)
        if d not in kept
    )
    return kept


def forecast_each(step: Step, devices: Sequence[Hardware], launch: Launch, notes: list[str]) -> list[Prediction]:
    dtypes, predictions = {row.dtype for row in step.rows if row.matmul_flops}, []
    for device in able(devices, dtypes, notes):
        lacks_bf16 = "bf16" in dtypes and device.kind == "gpu" and not device.peak_flops.get("bf16")
        predictions.append(forecast(step.in_fp16() if lacks_bf16 else step, device, launch))
        predictions[-1].notes += ["It has no bf16, so its forecast is in fp16."] * lacks_bf16
    return predictions


def _as_run(ops: OpGroup, hardware: Hardware) -> OpGroup:
    """By default cuDNN runs fp32 convolutions in tf32, wherever there is any."""
    if ops.matmul_flops:
        check_dtype(ops.dtype, hardware)
    if ops.dtype == "tf32" or (ops.dtype == "fp32" and ops.family == "convolution"):
        return msgspec.structs.replace(ops, dtype="tf32" if hardware.peak_flops.get("tf32") else "fp32")
    return ops


def model_of(hardware: Hardware, *, engine: bool = False) -> Cpu | Gpu:
    """With `engine`, the kernels are a serving engine's own and not torch's."""
    return (Gpu if hardware.kind == "gpu" else Cpu)(hardware, engine)


def time_ops(groups: Sequence[OpGroup], model: Cpu | Gpu) -> Iterator[Timed]:
    """`groups` are a whole step's. Those whose work is unknown get no floor and no time."""
    groups = [_as_run(ops, model.hardware) for ops in groups]
    for ops, traffic in zip(groups, traffic_of_step(groups), strict=True):
        floor = floors.group_floor(ops, traffic, model.hardware)
        if floor is None or ops.family == "view" or not (ops.flops or ops.bytes):
            yield Timed(ops, floor, Estimate(0, "view" if floor else UNKNOWN))
        else:
            found = model.estimate(ops, traffic, floor)
            yield Timed(ops, floor, found._replace(time_s=max(found.time_s, floor.time_s)))


def _is_only_the_least(row: Row) -> bool:
    """Such work bounds a time, and is no ground for forecasting it. A projection's is exact."""
    return row.inferred == "routing" or (row.inferred == "model" and row.op != "linear")


def _from_measured(row: Row, step: Step, hardware: Hardware) -> Estimate:
    """For a row whose work is unknown."""
    each_s = row.time_s / row.calls
    if each_s and row.family in WAITING_FAMILIES:
        return Estimate(each_s, "as measured", MUCH_DOUBT, 0, "communication (kept as measured)")
    if each_s and step.measured_on:
        ratio = (step.measured_on.bandwidth["DRAM"] or 1) / (hardware.bandwidth["DRAM"] or 1)
        return Estimate(each_s * ratio, "scaled", MUCH_DOUBT, 0, "unknown ops (scaled by bandwidth)")
    if each_s and any(each.kernels for each in step.rows):
        return Estimate(each_s, "as measured", MUCH_DOUBT, 0, "unknown ops from an unnamed GPU (kept as measured)")
    return Estimate(0, UNKNOWN)


def _issuing(timed: Sequence[Timed], hardware: Hardware, launch: Launch) -> tuple[float, float]:
    """The host's time to issue all the ops, and the first."""
    fitted = coefficients.load(hardware.kind)
    views = sum(each.ops.calls for each in timed if each.estimate.basis == "view")
    working = sum(each.ops.calls for each in timed) - views
    if hardware.kind == "gpu" and (launch == "graph" or not working):
        return 0, 0
    if hardware.kind == "cpu":  # Python is quick only while the ops' data leaves its own in the cache
        cache_bytes = (views + working) * hardware.capacity_bytes.get("L2", 2**20)
        evicted = min(1, sum(each.ops.bytes or 0 for each in timed) / (cache_bytes or 1))
        return (views + working) * (fitted.view_us + evicted * (fitted.issue_us - fitted.view_us)) * 1e-6, 0
    return (working * fitted.issue_us + views * fitted.view_us) * 1e-6, fitted.issue_us * 1e-6


def _with_host(timed: Sequence[Timed], hardware: Hardware, launch: Launch) -> tuple[list[Timed], float, float]:
    """Adds the time between ops, and gives the interval. A CPU's own cores issue its ops. A GPU's host runs ahead."""
    whole_error = SMALL_CARD_ERROR if (hardware.watts or math.inf) <= SLOT_WATTS else GPU_ERROR
    _, low_s, busy_s, high_s = interval(timed, whole_error * (hardware.kind == "gpu"))
    host_s, first_s = _issuing(timed, hardware, launch)
    spread = math.exp(HOST_DOUBT)
    if hardware.kind == "gpu":
        between_s = max(first_s, host_s - busy_s)
        low_s, high_s = max(low_s + first_s / spread, host_s / spread), max(high_s + first_s * spread, host_s * spread)
    else:
        between_s, low_s, high_s = host_s, low_s + host_s / spread, high_s + host_s * spread
    work = {"flops": 0, "matmul_flops": 0, "bytes": 0, "floor_s": None, "recoverable_s": None, "bound": None}
    row = Row(op=BETWEEN_OPS, module=None, shapes=[], calls=1, time_s=0, **work)  # type: ignore[arg-type]
    between = Timed(row, Floor(0, 0, None), Estimate(between_s, "issuing ops", 0, 0, "the speed of the host's Python"))
    return [*timed, *[between] * bool(between_s)], low_s, high_s


def interval(timed: Sequence[Timed], whole_error: float = 0) -> tuple[float, float, float, float]:
    """The floor, and the low, middle and high times. A class's error on a device is one; all others are independent."""
    time_s = sum(each.time_s for each in timed)
    floor_s = sum(each.ops.calls * each.floor.time_s for each in timed if each.floor)
    shared = defaultdict[str, float](float)
    for each in timed:
        shared[each.estimate.doubt or each.estimate.basis] += each.time_s * each.estimate.device_error
    width = math.hypot(*shared.values(), *(each.time_s * each.estimate.shape_error for each in timed)) / (time_s or 1)
    width = math.hypot(width, whole_error)
    return floor_s, max(floor_s, time_s * math.exp(-width)), time_s, time_s * math.exp(width)


def doubts(timed: Sequence[Timed]) -> list[str]:
    total_s, shares = sum(each.time_s for each in timed) or 1, defaultdict[str, float](float)
    for each in timed:
        if each.estimate.doubt:
            shares[each.estimate.doubt] += each.time_s / total_s
    notable = sorted(doubt for doubt, share in shares.items() if share >= NOTABLE_SHARE)
    return [f"The interval is widened: nothing measured covers {units.listing(notable, 'or')}."] if notable else []


def left_out(rows: Sequence[PredictedRow]) -> Iterator[str]:
    if unknown := list(dict.fromkeys(row.label for row in rows if row.basis == UNKNOWN)):
        yield f"The forecast leaves out {units.listing(unknown, most=4)}: no cost rule applies. See ridgeline.rule."


def _predicted(each: Timed) -> PredictedRow:
    floor = each.floor and each.floor.times(each.ops.calls)
    found: dict[str, Any] = {
        "time_s": each.time_s,
        "floor_s": floor and floor.time_s,
        "recoverable_s": floor and max(0.0, each.time_s - floor.time_s),
        "bound": floor and bound_of([floor], each.ops.calls),
        "level": floor and floor.level,
        "kernels": [],
        "layers": [],
        "basis": each.estimate.basis,
        "validated": each.estimate.doubt is None and each.estimate.basis != UNKNOWN,
    }
    return PredictedRow(**msgspec.structs.asdict(each.ops) | found)


def forecast(step: Step, hardware: Hardware, launch: Launch) -> Prediction:
    model = model_of(hardware)
    groups = [msgspec.structs.replace(row, flops=None) if _is_only_the_least(row) else row for row in step.rows]
    timed = [
        each if each.floor else each._replace(ops=row, estimate=_from_measured(row, step, hardware))
        for row, each in zip(step.rows, time_ops(groups, model), strict=True)
    ]
    timed, low_s, high_s = _with_host(timed, hardware, launch)
    floor_s, _, time_s, _ = interval(timed)
    rows = sorted(map(_predicted, timed), key=lambda row: -row.time_s)
    notes = [*step.notes, *hardware.notes, *doubts(timed), *left_out(rows)]
    if any(map(_is_only_the_least, step.rows)):
        notes.append(
            "The work of experts, attention and norms is only the least possible, so their measured times are scaled."
        )
    if hardware.kind == "gpu" and len(timed) > 2 and timed[-1].ops.op == BETWEEN_OPS and timed[-1].time_s > time_s / 2:
        notes.append("The GPU mostly waits for Python to issue ops. --launch graph forecasts it without that wait.")
    if launch == "graph" and hardware.kind == "cpu":
        notes.append("A CPU has no graphs to replay, so this forecast is for eager ops.")
    peak_bytes, memory = step.peak_memory_bytes, step.memory
    if peak_bytes is not None and isinstance(model, Gpu) and step.measured_on is None:
        peak_bytes += model.score_bytes
        memory = memory and memory | {"activations": memory["activations"] + model.score_bytes}
    return Prediction(
        name=step.name,
        settings=step.settings,
        launch=launch,
        time_s=time_s,
        low_s=low_s,
        high_s=high_s,
        floor_s=floor_s,
        flops=sum(row.flops or 0 for row in step.rows),
        matmul_flops=sum(row.matmul_flops or 0 for row in step.rows),
        bytes=sum(row.bytes or 0 for row in step.rows),
        peak_memory_bytes=peak_bytes,
        memory=memory,
        fits=fits(peak_bytes, hardware),
        attention=list(model.backends),
        notes=notes,
        rows=rows,
        hardware=hardware,
    )
