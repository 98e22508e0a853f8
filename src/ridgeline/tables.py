"""CSV files, as people and their spreadsheets save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ridgeline import store, units
from ridgeline.errors import InputError

LIMIT_BYTES = 32 * 2**20
SAVE_AS_CSV = "If it is a workbook, save it as CSV."
DELIMITERS = ",;\t|"
HEADER_WITHIN = 100  # rows
FORMULA = re.compile(r"'*[=+@\t\r-]")
SPACES = re.compile(r"(?<=\d)[ \u202f'\u2019](?=\d{3})")  # between thousands
# For each decimal mark, with the other one between thousands.
NUMBER = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


class Line(NamedTuple):
    number: int
    cells: list[str]
    section: int  # how often the header has been repeated above it, as in files that were joined


@dataclass
class Table:
    path: Path
    header: Line
    lines: list[Line]
    delimiter: str

    def column(self, name: str) -> int | None:
        """In any letter case and with spaces for underscores, unless that tells two apart."""
        names = self.header.cells
        found = [at for at, given in enumerate(names) if given == name]
        found = found or [at for at, given in enumerate(names) if _folded(given) == _folded(name)]
        if len(found) > 1:
            raise self.fault(self.header, f"two columns are named {name!r:.40}. Rename one.")
        return found[0] if found else None

    def first_column(self, names: Iterable[str]) -> int | None:
        return next((at for name in names if (at := self.column(name)) is not None), None)

    def fault(self, line: Line, message: str) -> InputError:
        return InputError(f"{self.path}, line {line.number}: {message}")

    def decimal_mark(self, columns: Iterable[int]) -> str:
        """1,024 is a thousand or one. Any number in these columns that reads only one way decides."""
        proof: dict[str, Line] = {}
        doubt: dict[str, tuple[Line, str]] = {}
        for at in columns:
            for line in self.lines:
                if (cell := line.cells[at]).isdigit():
                    continue
                values = {mark: value for mark in NUMBER if (value := number(cell, mark)) is not None}
                if len(values) == 1:
                    proof.setdefault(next(iter(values)), line)
                elif len(set(values.values())) > 1:
                    doubt.setdefault("," if "," in cell else ".", (line, cell))
        if len(proof) > 1:
            (_, first), (_, second) = sorted(proof.items(), key=lambda pair: pair[1].number)
            raise self.fault(second, f"its decimal mark differs from that on line {first.number}. Use one throughout.")
        usual = "," if self.delimiter == ";" else "."
        if not proof and (unusual := doubt.get("." if usual == "," else ",")):
            line, cell = unusual
            way_out = "Save it with no thousands marks, and with commas between cells and points in decimals."
            raise self.fault(line, f"{cell} could hold a decimal mark or a thousands mark. {way_out}")
        return next(iter(proof), usual)


def _folded(name: str) -> str:
    return name.casefold().replace(" ", "_")


def number(cell: str, mark: str = ".") -> float | None:
    if not NUMBER[mark].fullmatch(cell := SPACES.sub("", cell).replace("\u2212", "-")):
        return None
    value = float(cell.replace("," if mark == "." else ".", "").replace(",", "."))
    return value if math.isfinite(value) else None


def _lines(path: Path, text: str, delimiter: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    start = 1
    try:
        for row in reader:
            cells = [cell.strip().lstrip("\ufeff") for cell in row]
            if any(cells):
                yield Line(start, [cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell for cell in cells], 0)
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {start}: it can't be read as CSV ({error}). Is a quote left open?") from None


def read(path: Path, required: Sequence[str | tuple[str, ...]]) -> Table:
    """The header is the first row with the required names, so a title above it is passed over.

    Any name in a tuple will do.
    """
    wanted = [(names,) if isinstance(names, str) else names for names in required]
    text = store.read_text_bytes(path, LIMIT_BYTES, legacy=True, way_out=SAVE_AS_CSV).decode()
    text = unicodedata.normalize("NFC", text).replace("\u00a0", " ")  # names that look the same are the same
    if "\0" in text:
        raise InputError(f"{path} isn't text. {SAVE_AS_CSV}")

    def missing(line: Line) -> list[str]:
        return [names[0] for names in wanted if set(names).isdisjoint(map(_folded, line.cells))]

    tops = [(line, each) for each in DELIMITERS for line in islice(_lines(path, text, each), HEADER_WITHIN)]
    if not tops:
        raise InputError(f"{path} is empty.")
    header, delimiter = min(tops, key=lambda top: (len(missing(top[0])), -sum(map(bool, top[0].cells))))
    table = Table(path, header, [], delimiter)
    if absent := missing(header):
        found = units.listing([f"{cell!r:.30}" for cell in header.cells if cell])
        raise table.fault(header, f"there is no column named {units.listing(absent, 'or')}, only {found}. Add it.")
    while not header.cells[-1]:
        header.cells.pop()
    width, section = len(header.cells), 0
    for line in _lines(path, text, delimiter):
        if line.number <= header.number or (line.cells[0].startswith("#") and not any(line.cells[1:])):
            continue
        if any(line.cells[width:]):
            raise table.fault(line, f"it has more cells than the header's {width}. Quote any that holds a separator.")
        cells = line.cells[:width] + [""] * (width - len(line.cells))
        if cells == header.cells:
            section += 1
        else:
            table.lines.append(Line(line.number, cells, section))
    if not table.lines:
        raise table.fault(header, "there is nothing under the header.")
    return table


def to_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which `read` takes off."""
    file = io.StringIO()
    quoted = ([f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row] for row in rows)
    csv.writer(file, lineterminator="\n").writerows(quoted)
    return file.getvalue().encode()
