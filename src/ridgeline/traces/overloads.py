"""What a live capture asks torch about an op, from a list that scripts/list_overloads.py makes."""

import json
import re
from functools import cache
from pathlib import Path


@cache
def _overloads() -> dict[str, dict[str, bool]]:
    return dict(json.loads(Path(__file__).with_suffix(".json").read_bytes()))


def match(name: str, letters: str) -> tuple[int, bool]:
    """Where the op's own arguments begin, if they end the recorded ones, and whether it does nothing but call others.

    `letters` has a T for each tensor, an L for each list of them, and an s for anything else.
    """
    known = _overloads().get(name, {})
    for pattern in sorted(known, key=len, reverse=True):
        if pattern and (found := re.search(f"{pattern}$", letters)):
            return found.start(), known[pattern]
    return 0, any(known.values())
