"""The code around the lines that a profile names. Reports get shared, so paths and secrets in it are masked."""

import linecache
import re
from collections.abc import Mapping

import msgspec

from ridgeline.records import Finding, Profile
from ridgeline.records.source import Allocated, Line

AROUND = 3  # lines on each side
MAX_LINES, MAX_WIDTH = 300, 200
MASK = "…"
# An absolute path, an address, and anything shaped like a key.
PRIVATE = re.compile(
    r"""(?<![\w.)\]}/])(?:~?/|[A-Za-z]:[\\/])[\w.{$-]+[/\\][^\s"']+|(?<=["'])~?/\w[^"']*|\w+://[^\s"']+"""
    r"""|\b(?:hf_|sk-|ghp_|AKIA)[A-Za-z0-9-]{16,}|\b(?=[A-Za-z]*\d)[A-Za-z0-9]{32,}"""
)
SECRET = re.compile(
    r"""(?i)((?:token|key|secret|passw(?:or)?d)["']?\]?\s*(?::\s*str\s*)?[=:,]\s*[bfr]?["'])[^"']{6,}"""
)


def masked(text: str) -> str:
    return SECRET.sub(rf"\1{MASK}", PRIVATE.sub(MASK, text.rstrip().expandtabs(4)[:MAX_WIDTH]))


def with_sources(profile: Profile, paths: Mapping[str, str]) -> Profile:
    """`paths` has each of the user's files, by the name that the profile gives it."""
    named: list[Finding | Line | Allocated] = [
        *profile.findings,
        *(profile.lines or ())[:MAX_LINES],
        *(profile.memory or ())[:MAX_LINES],
    ]
    sources: dict[str, dict[int, str]] = {}
    for each in named:
        if each.file and each.file in paths and each.line:
            lines = linecache.getlines(paths[each.file])
            numbers = range(max(1, each.line - AROUND), min(len(lines), each.line + AROUND) + 1)
            sources.setdefault(each.file, {}).update({number: masked(lines[number - 1]) for number in numbers})
    in_order = {file: dict(sorted(lines.items())) for file, lines in sources.items() if lines}
    return msgspec.structs.replace(profile, sources=in_order)
