"""The files that `ridgeline route` reads and writes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ridgeline import store, units
from ridgeline.cli import session
from ridgeline.errors import InputError
from ridgeline.records.policy import Policy
from ridgeline.records.routing import Chip, PolicyTable
from ridgeline.routing import chips, export, mapping, reading
from ridgeline.routing.timings import Timings

CODE, PICTURES = (".json", ".py", ".h"), (".html", ".htm", ".svg", ".png")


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


def timings(paths: Sequence[Path], sizes: str | None) -> Timings:
    return reading.read(paths, None if sizes is None else [name.strip() for name in sizes.split(",")])


def chip_table(given: Path | None, near: Path) -> tuple[list[Chip], list[Path]]:
    """With the file that it came from."""
    if path := given.expanduser() if given else chips.beside(near):
        return chips.read(path), [path]
    return [], []


def destinations(outputs: Sequence[Path] | None, suffixes: Sequence[str], inputs: Sequence[Path]) -> list[Path]:
    """A name with no suffix gets the first kind."""

    def check(path: Path) -> None:
        if path.suffix.lower() not in ("", *suffixes) and not path.is_dir():
            raise InputError(f"Can't tell what to write to {path}. End its name in {units.listing(suffixes, 'or')}.")
        store.check_writable(path)

    paths = [path.expanduser() for path in outputs or ()]
    session.check_outputs(paths, check, inputs=list(map(str, inputs)))
    return paths


def write(paths: Sequence[Path], document: Policy | PolicyTable, times: Timings | None = None) -> None:
    for path in paths:
        store.write(path, _content(path, document, times))
        session.say("", f"Wrote {path}")


def _content(path: Path, document: Policy | PolicyTable, times: Timings | None) -> bytes:
    if (suffix := path.suffix.lower()) in (".py", ".h"):
        return export.python(document) if suffix == ".py" else export.c_header(document, path.stem)
    if isinstance(document, PolicyTable) and suffix == ".csv":
        return export.chip_rows(document)
    if isinstance(document, Policy) and times and suffix in PICTURES:
        from ridgeline.report import charts, html, policy_text  # altair is slow to import

        if suffix in (".html", ".htm"):
            return html.policy_page(document, times).encode()
        drawn = charts.policy_maps(document, mapping.sheets(document, times))
        return charts.image(drawn, suffix, document.source, policy_text.verdict(document))
    return store.to_json(document)
