"""The timings, chips and default that a user names, read into what routing works on."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ridgeline import units
from ridgeline.errors import InputError
from ridgeline.records.policy import Policy
from ridgeline.records.routing import Chip
from ridgeline.routing import chips, reading, slowing
from ridgeline.routing.estimating import Anchor
from ridgeline.routing.timings import Timings


class Named(NamedTuple):
    """An argument of the form [CHIP=]FILE."""

    chip: str | None
    path: Path

    @classmethod
    def parse(cls, text: str) -> "Named":
        chip, _, file = text.partition("=")
        if file and not os.path.exists(text):  # noqa: PTH110  # never raises
            return cls(chip, Path(file).expanduser())
        return cls(None, Path(text).expanduser())

    def device(self, table: Sequence[Chip]) -> Chip | None:
        return chips.find(self.chip, table) if self.chip else chips.guess(self.path, table)

    def known_device(self, table: Sequence[Chip]) -> Chip:
        if chip := self.device(table):
            return chip
        raise InputError(f"Which chip was {self.path.name} measured on? Write it as CHIP=FILE, as in M1:8={self.path}.")


def timings(
    paths: Sequence[Path], sizes: str | None, like: Timings | None = None, *, to_compare: bool = True
) -> Timings:
    names = None if sizes is None else [name.strip() for name in sizes.split(",")]
    return reading.read(paths, names, like=like, to_compare=to_compare)


def anchors(
    named: Sequence[Named], table: Sequence[Chip], sizes: str | None, kinds: Sequence[str], *, one_factor: bool
) -> dict[Chip, Anchor]:
    """Files from one chip are its runs. --backend may name a backend that only some of the chips have."""
    devices, times = [each.known_device(table) for each in named], dict[Chip, Timings]()
    for chip in dict.fromkeys(devices):
        runs = [each.path for each, device in zip(named, devices, strict=True) if device == chip]
        times[chip] = timings(runs, sizes, times.get(devices[0]))
    names = {name.casefold(): name for each in times.values() for name in each.backends}
    slowing.kinds_of([*names.values()], kinds)  # for its check
    return {
        chip: Anchor(chip, each, slowing.kinds_of(each.backends, kinds, strict=False), one_factor=one_factor)
        for chip, each in times.items()
    }


def default(text: str | None, times: Timings) -> Policy | str | None:
    """A backend's name, or a policy's file."""
    if not text:
        return None
    if backend := next((name for name in times.backends if name.casefold() == text.casefold()), None):
        return backend
    if not (Path(text).suffix or os.path.exists(text)):  # noqa: PTH110
        raise InputError(f"--default takes a policy's file, or {units.listing(times.backends, 'or')}.")
    return Policy.load(text)


def chip_table(given: Path | None, near: Path) -> tuple[list[Chip], list[Path]]:
    """With the file that it came from."""
    if path := given.expanduser() if given else chips.beside(near):
        return chips.read(path), [path]
    return [], []
