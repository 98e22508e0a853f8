"""Mends the JSON that the profiler writes when a name holds something that it should have escaped."""

import json
import re
from collections.abc import Iterator

MAX_OBJECT_BYTES = 2**20
KEY = r'"[\w .%()/-]{1,60}"\s*:'
# A value runs to the first quote that is followed by another key, or by the end of its object.
VALUE = re.compile(rf'({KEY}\s*")(.{{0,20000}}?)(?="\s*(?:,\s*{KEY}|\}}\s*(?:[,\]}}]|\Z)))', re.DOTALL)
NO_NUMBER = re.compile(rf"({KEY})\s*(?:-?(?:nan|inf|infinity))?(?=\s*[,}}])", re.IGNORECASE)
NO_ARGS = re.compile(r'"args"\s*:\s*null')
SCALARS = re.compile(rf'"Concrete Inputs"\s*:\s*\[.{{0,20000}}?\](?=\s*(?:,\s*{KEY}|\}}))', re.DOTALL)
MAX_KEYS = 2000  # bounds the patterns' backtracking


def _escaped(match: re.Match[str]) -> str:
    try:
        json.loads(f'"{match[2]}"').encode()
    except ValueError:
        # Then none of it was escaped, and the \n in C:\new\data is no line break.
        return match[1] + json.dumps(match[2])[1:-1]
    return match[0]


def attempts(broken: bytes) -> Iterator[bytes]:
    """Ever bolder mendings of one JSON object."""
    text = broken.decode(errors="replace")
    yield text.encode()
    if len(broken) <= MAX_OBJECT_BYTES and text.count('":') <= MAX_KEYS:
        yield (text := VALUE.sub(_escaped, text)).encode()
        yield (text := NO_ARGS.sub('"args":{}', NO_NUMBER.sub(r"\1null", text))).encode()
        yield SCALARS.sub('"Concrete Inputs":null', text).encode()
