"""The one rule for what a command may write over: its own earlier output, unless that is an input or was edited.

A file is known by its content, so the rule holds under any name or link, and on any machine. It ends in a seal, with a
checksum of all that comes before it. A record's seal is its last key, and also names its kind. CSV has no room for a
seal, so its writer says what its own looks like.
"""

import hashlib
import io
import itertools
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from ridgeline import store, units
from ridgeline.errors import InputError, warn

# What is about to be written: a kind of record, such as "profile", or a pattern that is found in no other file.
Own = str | re.Pattern[bytes]

SEAL = b"Written by Ridgeline, checksum "
SEALED = re.compile(SEAL + rb'([0-9a-f]{16})(?: -->|"\s*}|.{4}\0{4}IEND.{4})?\s*\Z', re.DOTALL)
RECORD_KIND = re.compile(rb'"seal": "([a-z ]+): \Z')
MARKUP = b"\n<!-- ", b" -->\n"
COMMENTS = {".py": (b"\n\n# ", b"\n"), ".h": (b"// ", b"\n")} | dict.fromkeys((".html", ".htm", ".svg", ".md"), MARKUP)
PAGES_AND_CODE = (*COMMENTS, ".png", ".npz")
PNG_END_BYTES, CHECKSUM_DIGITS = 12, 16
EDGE_BYTES = 2**14  # at the end of a file, which settle most cases without reading a trace of gigabytes
OWN_KIND = "as this command wrote it"
UNSEALED = "lacks the checksum that ends Ridgeline's own output"
MAX_OWN_BYTES = 64 * 2**20

# A chart in a folder that is known to be ours.
CHART = re.compile(rb'\A<svg [^>]*class="marks"')
REPORT = re.compile(rb'<!doctype html>.*?\xc2\xb7 Ridgeline</title>|\{\s+"format": 1,\s+"name":', re.DOTALL)


def check(path: Path, *, inputs: Iterable[str | Path] = (), own: Own | None = None) -> None:
    """Refuses a path whose file would be lost. With `own`, only a file of that kind may be replaced."""
    if any(_is_same(path, source) for source in inputs):
        raise InputError(f"Writing {path} would replace the input. Choose another name.")
    if cause := _objection(path, own):
        raise InputError(f"{path} {cause}, so it won't be replaced. Move it away, or choose another name.")


def check_folder(folder: Path, files: Mapping[str, Own | None], *, is_ours: bool, kind: str = OWN_KIND) -> None:
    """For files whose names the user never chose. `is_ours` says that the same command has written here before.

    A report there that has no seal may or may not have been edited. It is renamed, so that the run can go on.
    """
    causes, unsealed = {}, []
    for name, own in files.items():
        path = folder / name
        if is_ours and _objection(path, own) == UNSEALED and _is_report(path, own):
            unsealed.append(path)
        elif cause := _objection(path, own, kind) or (not is_ours and os.path.lexists(path) and "is there already"):
            causes[name] = cause
    if causes:
        first, *others = causes
        too = f" So would {units.listing(others)}." if others else ""
        raise InputError(
            f"{folder / first} {causes[first]}, and would be lost.{too} "
            f"Move {'them' if others else 'it'} away, or choose another folder."
        )
    for path in unsealed:
        _set_aside(path)


def _is_report(path: Path, own: Own | None) -> bool:
    with path.open("rb") as file:
        return isinstance(own, re.Pattern) or REPORT.match(file.read(EDGE_BYTES)) is not None


def _set_aside(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}.kept-{number}") for number in itertools.count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    try:
        path.rename(kept)
    except OSError as error:
        raise InputError(f"Can't rename {path}, which would be lost: {error.strerror}. Move it away.") from None
    warn(f"{path} {UNSEALED}, so it is kept as {kept.name}.")


def write(path: Path, data: bytes, own: Own | None = None) -> None:
    """It checks again, since the file may have appeared during the work."""
    check(path, own=own)
    store.write(path, sealed(data, path.suffix, own))


def sealed(data: bytes, suffix: str, own: Own | None = None) -> bytes:
    """Unchanged where the format has no place for a remark."""
    suffix, blank = suffix.lower(), SEAL + bytes(CHECKSUM_DIGITS)
    if isinstance(own, str) and data.startswith(b"{"):
        keys = data.rstrip().removesuffix(b"}").rstrip()
        return _signed(keys + f',\n "seal": "{own}: '.encode()) + b'"\n}\n'
    if suffix in COMMENTS:
        opening, closing = COMMENTS[suffix]
        return _signed(data + opening) + closing
    if suffix == ".png":  # a text chunk, before the one that ends the image
        chunk = b"tEXtComment\0"
        length = len(chunk) - 4 + len(blank)
        body = _signed(data[:-PNG_END_BYTES] + length.to_bytes(4) + chunk)
        return body + zlib.crc32(body[-4 - length :]).to_bytes(4) + data[-PNG_END_BYTES:]
    if suffix == ".npz":  # a zip file ends in its comment
        with zipfile.ZipFile(buffer := io.BytesIO(data), "a") as archive:
            archive.comment = blank
        return _signed(buffer.getvalue().removesuffix(blank))
    return data


def is_sealed(path: Path) -> bool:
    """Whether it is a page, a picture or code, just as we wrote it."""
    return os.path.isfile(path) and _objection(path, None) is None and path.stat().st_size > 0  # noqa: PTH113


def _is_same(path: Path, source: str | Path) -> bool:
    try:
        return path.samefile(Path(source).expanduser())
    except (OSError, ValueError, RuntimeError):  # the name of a model or a device needn't be a path at all
        return False


def _checksum(data: bytes) -> bytes:
    """Git may change a text's line ends."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:CHECKSUM_DIGITS].encode()


def _signed(data: bytes) -> bytes:
    return data + SEAL + _checksum(data)


def _objection(path: Path, own: Own | None, kind: str = OWN_KIND) -> str | None:
    pattern = own if isinstance(own, re.Pattern) else None
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return "is a folder" if stat.S_ISDIR(status.st_mode) else "is a device or a pipe"
        if not status.st_mode & 0o222:
            return "is read-only"
        if not status.st_size:  # as mktemp leaves it
            return None
        with path.open("rb") as file:
            file.seek(max(0, status.st_size - EDGE_BYTES))
            end = file.read()
        data = path.read_bytes() if SEAL in end or (pattern and status.st_size <= MAX_OWN_BYTES) else b""
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        return f"can't be read ({error.strerror})"
    if pattern and not pattern.search(data):
        return f"isn't {kind}"
    takes_a_remark = path.suffix.lower() in PAGES_AND_CODE
    if SEAL not in data:
        return None if pattern and not takes_a_remark else UNSEALED
    seal = SEALED.search(data, max(0, len(data) - EDGE_BYTES))
    if not seal or seal[1] != _checksum(data[: seal.start()]):
        return "has been edited since Ridgeline wrote it"
    if record := RECORD_KIND.search(data, seal.pos, seal.start()):
        return None if record[1].decode() == own else f"holds a saved {record[1].decode()}"
    return None if takes_a_remark else "holds another kind of output"
