"""Timings from CSV files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ridgeline import tables, units
from ridgeline.errors import InputError, warn
from ridgeline.routing.columns import sizes_among
from ridgeline.routing.timings import Reading, Timings, combine
from ridgeline.tables import Line, Table

KNOWN = ("backend", "ms", "pass", "run", "ok")
MAX_SIZES, MAX_COLUMNS, MAX_BACKENDS, MAX_POINTS = 8, 64, 64, 50_000
MAX_VALUE = 1e30
# A spreadsheet writes true and false in its user's language.
YES = ("", "true", "t", "yes", "y", "ok", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
NO = ("false", "f", "no", "n", "fail", "failed", "falsch", "faux", "falso", "onwaar")


def read(
    paths: Sequence[Path], sizes: Sequence[str] | None = None, *, like: Timings | None = None, to_compare: bool = True
) -> Timings:
    """Each file is a run on one device. Unless `sizes` names them, the sizes are found among the numeric columns.

    All must have the same sizes, and so must the device that they are `like`.
    """
    files = [tables.read(path, ("backend", "ms")) for path in paths]
    names = list(like.sizes if like else sizes or ())
    if not sizes:
        names = _sizes(files, names, like.source if like else paths[0].name)
    _check_count(files[0], names, MAX_SIZES)
    readings = [reading for at, table in enumerate(files) for reading in _readings(table, names, at)]
    source = units.listing([path.name for path in paths], most=3)
    for noun, most, count in (
        ("backends", MAX_BACKENDS, len({reading.backend.casefold() for reading in readings})),
        ("points", MAX_POINTS, tried := len({reading.point for reading in readings})),
    ):
        if count > most:
            raise InputError(f"{source} has {count:,} {noun}, and the limit is {most:,}. Leave some out.")
    timings = combine(source, names, readings)
    if not len(timings.points):
        raise InputError(f"No row of {source} is ok, so there are no times to learn from.")
    if to_compare and (~np.isnan(timings.ms)).sum(1).max() < 2 and not timings.failed.any():
        hint = "If a column isn't a size, name those that are with --sizes." if len(timings.backends) > 1 else ""
        raise InputError(f"No point in {source} has times for two backends, so there is nothing to choose. {hint}")
    if lost := tried - len(timings.points):
        warn(f"No backend worked at {units.plural(lost, 'point')} of {source}, which can't be scored.")
    return timings


def _check_count(table: Table, names: Sequence[str], most: int) -> None:
    if not 1 <= len(names) <= most:
        cause = f"it has {len(names)} size columns, and needs 1 to {MAX_SIZES}. Name them with --sizes."
        raise table.fault(table.header, cause)


def _sizes(files: Sequence[Table], given: Sequence[str], source: str) -> list[str]:
    """The columns that all the files have are judged together, since each backend may have a file of its own."""
    numeric = [{name.casefold(): name for name in _numeric(table)} for table in files]
    for table, names in zip(files, numeric, strict=True):
        _check_count(table, list(names), MAX_COLUMNS)
    common = list(given) or [name for key, name in numeric[0].items() if all(key in names for names in numeric)]
    sizes = common if given or not common else sizes_among(files, common)
    for table, names in zip(files, numeric, strict=True):
        own = [name for name in sizes if name.casefold() in names]
        extra = [name for key, name in names.items() if key not in map(str.casefold, common)]
        if not (extra := extra and sizes_among([table], own + extra, own)[len(own) :]):
            continue
        if given or table is not files[0]:
            cause = f"{source} has no column {extra[0]!r:.40}. If it isn't a size, name those that are with --sizes."
            raise table.fault(table.header, cause)
        sizes = [name for name in names.values() if name in sizes + extra]
    return sizes


def _numeric(table: Table) -> Iterator[str]:
    for at, name in enumerate(table.header.cells):
        if name and name.casefold() not in KNOWN:
            if any(tables.number(line.cells[at], mark) is not None for line in table.lines for mark in ".,"):
                yield name
            else:
                warn(f"The column {name!r:.40} of {table.path.name} holds no numbers, so it is ignored.")


def _readings(table: Table, names: Sequence[str], file: int) -> Iterator[Reading]:
    columns = []
    for name in names:
        if (column := table.column(name)) is None or name.casefold() in KNOWN:
            raise table.fault(table.header, f"there is no size column named {name!r:.40}. Add it, or see --sizes.")
        if column in columns:
            raise table.fault(table.header, f"the size {name!r:.40} is named twice.")
        columns.append(column)
    known = {name: at for name in KNOWN if (at := table.column(name)) is not None}
    mark = table.decimal_mark([known["ms"], *columns])
    seen = Counter[object]()

    def number(line: Line, column: int, wanted: str, *, may_be_0: bool = False) -> float:
        value = tables.number(cell := line.cells[column], mark)
        if value is None or not (1 / MAX_VALUE <= value <= MAX_VALUE or (may_be_0 and value == 0)):
            shown = f"{cell!r:.40}" if cell else "empty"
            wanted = wanted if not value or value < 0 else f"between {1 / MAX_VALUE:g} and {MAX_VALUE:g}"
            raise table.fault(line, f"{table.header.cells[column]} is {shown}, and must be {wanted}.")
        return value

    for line in table.lines:
        cells = {name: line.cells[at] for name, at in known.items()}
        point = tuple(number(line, column, "a number from 0 up", may_be_0=True) for column in columns)
        if not cells["backend"]:
            raise table.fault(line, "backend is empty, and must be a name.")
        flag = cells.get("ok", "").casefold()
        if (ok := True if flag in YES else False if flag in NO else tables.number(flag, mark)) not in (0, 1):
            raise table.fault(line, f"ok is {cells['ok']!r:.40}, and must be 1 or 0.")
        wanted = "a time above 0. If the backend failed there, set ok to 0 or delete the row"
        run: object = (file, line.section, cells.get("run"))
        if cells.get("pass"):  # a pass that comes round again belongs to the next run
            seen[key := (run, point, cells["backend"].casefold(), cells["pass"])] += 1
            run = (run, seen[key])
        yield Reading(run, point, cells["backend"], number(line, known["ms"], wanted) if ok else None)
