"""`ridgeline.load`: reads a saved profile."""

import os
from pathlib import Path

import msgspec

from ridgeline import store
from ridgeline.errors import InputError, first_line
from ridgeline.records import Profile

LIMIT_BYTES = 256 * 2**20


class _Header(msgspec.Struct):
    format: object = None
    rows: msgspec.Raw = msgspec.Raw()


def load(path: str | os.PathLike[str]) -> Profile:
    """Reads a profile that `Profile.save` or `ridgeline profile -o` wrote as JSON."""
    path = Path(path)
    data = store.read_text_bytes(path, LIMIT_BYTES)
    try:
        header = msgspec.json.decode(data, type=_Header)
        if header.format is not None:
            store.check_format(header.format, path)
        if header.format is None or not header.rows:
            raise InputError(f"{path} is JSON, but not a profile. Save one with: ridgeline profile -o FILE.json")
        return msgspec.json.decode(data, type=Profile)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path} isn't a readable profile: {first_line(error)}") from None
