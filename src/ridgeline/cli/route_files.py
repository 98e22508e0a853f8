"""The files that `ridgeline route` reads and writes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ridgeline import store, units
from ridgeline.cli import session
from ridgeline.errors import InputError
from ridgeline.overwriting import Own
from ridgeline.records.policy import Policy
from ridgeline.records.routing import Chip, PolicyTable
from ridgeline.report.text import plain
from ridgeline.routing import chips, export, mapping, reading, slowing
from ridgeline.routing.estimating import Anchor
from ridgeline.routing.timings import Timings

CODE, PICTURES = (".json", ".py", ".h"), (".html", ".htm", ".svg", ".png")
POLICY, TABLE = "policy", "table of policies"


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


def destinations(
    outputs: Sequence[Path] | None,
    suffixes: Sequence[str],
    inputs: Sequence[Path],
    sheet: Own = export.SHEETS,
    kind: str = POLICY,
) -> list[Path]:
    """A name with no suffix gets the first kind. `sheet` tells the CSV that may be replaced."""

    def check(path: Path) -> None:
        if path.suffix.lower() not in ("", *suffixes) and not path.is_dir():
            raise InputError(f"Can't tell what to write to {path}. End its name in {units.listing(suffixes, 'or')}.")
        store.check_writable(path)

    paths = [path.expanduser() for path in outputs or ()]
    for path in paths:
        is_sheet = (path.suffix.lower() or suffixes[0]) == ".csv"
        session.check_outputs([path], check, inputs=list(map(str, inputs)), own=sheet if is_sheet else kind)
    return paths


def write(paths: Sequence[Path], document: Policy | PolicyTable, times: Timings | None = None) -> None:
    kind = POLICY if isinstance(document, Policy) else TABLE
    for path in paths:
        own = export.SHEETS if path.suffix.lower() == ".csv" else kind
        session.save(path, _content(path, document, times), own=own)


def _content(path: Path, document: Policy | PolicyTable, times: Timings | None) -> bytes:
    if (suffix := path.suffix.lower()) in (".py", ".h"):
        return export.python(document) if suffix == ".py" else export.c_header(document, path.stem)
    if isinstance(document, PolicyTable) and suffix == ".csv":
        return export.chip_rows(document)
    if isinstance(document, Policy) and times and suffix in PICTURES:
        from ridgeline.report import charts, html
        from ridgeline.report.policy import charts as policy_charts
        from ridgeline.report.policy import text as policy_text

        if suffix in (".html", ".htm"):
            return html.policy_page(document, times).encode()
        drawn = policy_charts.policy_maps(document, mapping.sheets(document, times))
        return charts.image(drawn, suffix, plain(document.source), [policy_text.verdict(document), policy_text.DOTS])
    return store.to_json(document)
