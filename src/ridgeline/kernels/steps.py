"""The steps of a plan: C functions that a running team enters. Their arguments' layout is read from the C."""

import re
from functools import cache
from math import prod
from pathlib import Path
from typing import NamedTuple

from ridgeline.kernels import folders, rungs

DECLARATOR = re.compile(r"(\*?)(\w+)((?:\[\w+\])*)$")


class Field(NamedTuple):
    at: int  # in words of eight bytes
    words: int
    is_double: bool


class Signature(NamedTuple):
    fields: dict[str, Field]  # those of a struct within it as "outer.inner"
    words: int


def _text(path: Path, seen: set[Path]) -> str:
    """With our headers that it includes, and without comments."""
    text = re.sub(r"//.*", "", path.read_text())
    places = (folder / name for name in re.findall(r'#include "(.+)"', text) for folder in (path.parent, rungs.INCLUDE))
    headers = [place for place in dict.fromkeys(places) if place.is_file() and place not in seen]
    seen.update(headers)
    return "".join([*(_text(header, seen) for header in headers), text])


@cache
def _source(source: str) -> str:
    return _text(folders.path(source), set())


@cache
def names(source: str, enum: str) -> dict[str, int]:
    [listed] = re.findall(rf"enum {enum} \{{(.*?)\}}", _source(source), re.DOTALL)
    return {name.strip(): value for value, name in enumerate(listed.split(","))}


@cache
def constant(source: str, name: str) -> int:
    return int(name if name.isdigit() else re.findall(rf"\b{name} = (\d+)[, ]", _source(source))[0])


def _struct(source: str, name: str) -> Signature:
    [body] = re.findall(rf"struct {name} \{{(.*?)\}};", _source(source), re.DOTALL)
    fields, at = dict[str, Field](), 0
    for declaration in filter(None, map(str.strip, body.split(";"))):
        kind = declaration.removeprefix("const ").split()
        for declared in declaration.split(","):
            pointer, field, sizes = DECLARATOR.findall(declared.strip())[0]
            if kind[0] == "struct":
                inner = _struct(source, kind[1])
                fields |= {f"{field}.{key}": each._replace(at=at + each.at) for key, each in inner.fields.items()}
                at += inner.words
                continue
            if not pointer and kind[0] not in ("int64_t", "double"):
                raise TypeError(f"{name}.{field} in {source} must take eight bytes.")
            count = prod(constant(source, size) for size in re.findall(r"\w+", sizes))
            fields[field], at = Field(at, count, kind[0] == "double"), at + count
    return Signature(fields, at)


@cache
def signature(source: str, function: str) -> Signature:
    [struct] = re.findall(rf"^void {function}\(const struct (\w+) \*", _source(source), re.MULTILINE)
    return _struct(source, struct)
