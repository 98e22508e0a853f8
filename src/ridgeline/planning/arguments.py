"""Checks what a plan is asked for, whether it was typed or passed. Messages name options as the command line does."""

import math
import numbers
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from ridgeline import units
from ridgeline.errors import InputError
from ridgeline.forecast.collectives import Cluster
from ridgeline.hardware import catalogue, choice
from ridgeline.records import Hardware
from ridgeline.records.plans import ServingPlans, TrainingPlans

Choices = choice.Choice | Sequence[choice.Choice] | None
MAX_COUNT, MAX_TOKENS, MAX_GPUS = 10**7, 2**24, 2**20
Plan = TypeVar("Plan")
Record = TypeVar("Record", ServingPlans, TrainingPlans)


class Plans(list[Plan], Generic[Plan, Record]):
    """Best first."""

    def __init__(self, plans: Iterable[Plan], record: Record) -> None:
        super().__init__(plans)
        self.record: Record = record
        self.verdict: str = record.verdict
        self.notes: list[str] = record.notes


def amount(option: str, value: Any, most: float = 1e18) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 1e-9 <= float(value) <= most:
        raise InputError(f"{option} takes a number above 0 and up to {most:,.0f}, not {value!r:.40}.")
    return float(value)


def count(option: str, value: Any, most: int = MAX_COUNT) -> int | None:
    if value is None:
        return None
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not 1 <= float(value) <= most
        or float(value) % 1
    ):
        raise InputError(f"{option} takes a whole number from 1 to {most:,}, not {value!r:.40}.")
    return int(float(value))


def word(option: str, value: Any, names: Collection[str], others: Mapping[str, str] | None = None) -> str | None:
    """`others` are further spellings."""
    if value is None:
        return None
    given = str(value).strip().lower()
    if (given := (others or {}).get(given.replace("-", "").replace("_", ""), given)) not in names:
        raise InputError(f"{option} takes {units.listing(list(names), 'or')}, not {value!r:.40}.")
    return given


def priced(
    prices: Mapping[str, float] | float | None, devices: Sequence[Hardware] | None
) -> dict[str, tuple[Hardware, float]]:
    """By name: each GPU, and what an hour of one costs."""
    if prices is None:
        return {}
    if not isinstance(prices, Mapping):
        if not devices or len(devices) > 1:
            raise InputError('Say which GPU each price is for, as in --price "H100 SXM=2.50".')
        prices = {devices[0].name: prices}
    found = {}
    for name, price in prices.items():
        device = next((each for each in devices or () if each.name == name), None) or choice.resolve(name)
        if devices and all(each.name != device.name for each in devices):
            raise InputError(
                f"There is a price for {device.name}, which --hardware doesn't name. Add it, or drop the price."
            )
        found[device.name] = device, amount("--price", price, 1e9) or math.nan
    return found


def clusters(
    hardware: Choices, prices: Mapping[str, float] | float | None, node_gpus: Any, network_gbps: Any
) -> tuple[list[Cluster], dict[str, float]]:
    """With no hardware named: the GPUs that have a price, or else all whose memory is known."""
    names = [hardware] if isinstance(hardware, str | os.PathLike) else hardware
    if names is not None and not (isinstance(names, Sequence) and all(isinstance(n, str | os.PathLike) for n in names)):
        raise InputError(f"hardware is a name or a file, or a list of them, not a {type(hardware).__name__}.")
    wanted = [os.fspath(name) for name in names or ()]
    devices = choice.resolve_all(wanted) if wanted and [name.strip().lower() for name in wanted] != ["all"] else None
    found = priced(prices, devices)
    devices = devices or [device for device, _ in found.values()] or [d for d in catalogue.devices() if d.memory_bytes]
    if cpu := next((device for device in devices if device.kind != "gpu"), None):
        raise InputError(f"Plans are for GPUs, and {cpu.name} is a CPU. `ridgeline predict` forecasts a CPU.")
    if twice := [name for name, times in Counter(device.name for device in devices).items() if times > 1]:
        raise InputError(f"Two of the GPUs are named {twice[0]!r:.60}. Rename the one in your file.")
    links = count("--node-gpus", node_gpus, MAX_GPUS), amount("--network-gbps", network_gbps, 1e6)
    return [Cluster.of(device, *links) for device in devices], {name: price for name, (_, price) in found.items()}
