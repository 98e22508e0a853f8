"""Reading a topology, and changing its parameters by name."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from ridgeline import settings, store, units
from ridgeline.errors import InputError
from ridgeline.records.simulation import MAX_NAME_LENGTH, Topology, Value

DTYPE_SPELLINGS = {"fp32": "f32", "float32": "f32", "fp16": "f16", "float16": "f16", "bfloat16": "bf16"}
DTYPE_SPELLINGS |= {"fp8": "f8", "int8": "i8"}
# The type of each parameter, by its dotted name.
PARAMETERS: dict[str, Any] = {
    f"{section.name}.{each.name}": each.type
    for section in msgspec.structs.fields(Topology)[1:]
    for each in msgspec.structs.fields(section.type)
}


def default_text() -> str:
    return files(__package__).joinpath("default.toml").read_text(encoding="utf-8")


@cache
def default() -> Topology:
    return msgspec.convert(tomllib.loads(default_text()), Topology)


def read(path: Path) -> Topology:
    document = settings.parse(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} doesn't describe a topology. `ridgeline simulate --print-topology` shows one.")
    store.check_format(document.pop("format", store.FORMAT), path)
    given = settings.by_known_key(_dotted(document), ["name", *PARAMETERS], path, "topology")
    name = given.pop("name", path.stem)
    if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH:
        raise InputError(f"name in {path} must be text in quotes, of at most {MAX_NAME_LENGTH} characters.")
    named = replace(default(), name=name.strip() or path.stem)
    return changed(named, {key: checked(key, value, path) for key, value in given.items()})


def _dotted(document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for section, table in document.items():
        if isinstance(table, dict):
            yield from ((f"{section.strip()}.{key.strip()}", value) for key, value in table.items())
        else:
            yield section, table


def parameter(name: str, source: str) -> str:
    return next(iter(settings.by_known_key([(name, None)], PARAMETERS, source, "topology")))


def checked(name: str, value: object, source: object) -> Value:
    """`value`, which may be as typed, in the parameter's own type."""
    spelt = DTYPE_SPELLINGS.get(word := value.strip().lower(), word) if isinstance(value, str) else value
    try:
        return msgspec.convert(spelt, PARAMETERS[name], strict=False)  # type: ignore[no-any-return]
    except msgspec.ValidationError:
        raise InputError(f"{name} in {source} is {value!r:.40}, but it must be {_allowed(name)}.") from None


def _allowed(name: str) -> str:
    match inspect.type_info(PARAMETERS[name]):
        case inspect.IntType(ge=least, le=most):
            return f"a whole number from {least} to {most}"
        case inspect.FloatType(ge=low, le=high):
            return f"a number from {low:g} to {high:.0f}"
        case inspect.LiteralType(values=choices):
            return units.listing([str(choice) for choice in choices], "or")
    return "true or false"


def value_of(topology: Topology, name: str) -> Value:
    section, key = name.split(".")
    return getattr(getattr(topology, section), key)  # type: ignore[no-any-return]


def changed(topology: Topology, values: Mapping[str, Value]) -> Topology:
    for name, value in values.items():
        section, key = name.split(".")
        part = replace(getattr(topology, section), **{key: value})
        topology = replace(topology, **{section: part})
    return topology


def neighbours(topology: Topology, name: str, factors: tuple[float, ...]) -> list[Value]:
    """The other values to try: multiples of a number, or every other choice."""
    now = value_of(topology, name)
    found: list[Any]
    match inspect.type_info(PARAMETERS[name]):
        case inspect.IntType(ge=least, le=most) | inspect.FloatType(ge=least, le=most):
            scaled = [float(now) * factor for factor in factors]
            found = [type(now)(each) for each in scaled if (least or 0) <= each <= (most or each)]
        case inspect.LiteralType(values=choices):
            found = list(choices)
        case _:
            found = [False, True]
    return [value for value in dict.fromkeys(found) if value != now]


def assigned(path: Path | None, assignments: Sequence[str]) -> Topology:
    """The file's or the default, after each NAME=VALUE."""
    values = {}
    for assignment in assignments:
        name, given, value = assignment.partition("=")
        name = parameter(name, "--set")
        if not given:
            raise InputError(f"--set {name} has no value. Write --set {name}=VALUE.")
        values[name] = checked(name, value, "--set")
    base = read(path) if path else default()
    modified = changed(base, values)
    return base if modified == base else replace(modified, name=f"modified {base.name}"[:MAX_NAME_LENGTH])
