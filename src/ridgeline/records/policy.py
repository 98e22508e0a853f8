"""Which backend to pick for which sizes."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from ridgeline import store, units
from ridgeline.errors import InputError

LIMIT_BYTES = 2**20
MAX_DEPTH = 32
Origin = Literal["measured", "estimated", "calibrated"]


class Rule(msgspec.Struct, frozen=True):
    """Compares a product of sizes with a bound. A branch is a backend's name, or another rule."""

    product: dict[str, Annotated[int, msgspec.Meta(ge=-16, le=16)]]  # each size's power
    at_most: float
    then: Rule | str
    otherwise: Rule | str

    def holds(self, sizes: Mapping[str, float]) -> bool:
        above, below = (math.prod(float(sizes[name]) for name in self.factors(sign)) for sign in (1, -1))
        return above <= self.at_most * below

    def factors(self, sign: int) -> list[str]:
        """Those that multiply, or with -1 those that divide."""
        return [name for name, power in self.product.items() for _ in range(sign * power)]


def walk(rule: Rule | str, depth: int = 0) -> Iterator[tuple[Rule | str, int]]:
    yield rule, depth
    if isinstance(rule, Rule):
        yield from walk(rule.then, depth + 1)
        yield from walk(rule.otherwise, depth + 1)


class Regret(msgspec.Struct, frozen=True):
    """The chosen backend's time over the best one's."""

    geomean: float
    worst: float
    over_1_25: float  # the share of points
    points: int


class Policy(msgspec.Struct, kw_only=True):
    format: int = store.FORMAT
    sizes: list[str]
    backends: list[str]
    rule: Rule | str
    origin: Origin = "measured"
    source: str = ""  # what it was fitted to, in words
    ranges: dict[str, tuple[float, float]] = {}  # of the sizes that were timed
    regret: Regret | None = None  # cross-validated

    def choose(self, /, **sizes: float) -> str:
        """The backend for these sizes, whose names may be in any letter case."""
        folded = {name.casefold(): name for name in self.sizes}
        given = {name if name in self.sizes else folded.get(name.casefold(), name): sizes[name] for name in sizes}
        if given.keys() != set(self.sizes) or len(given) != len(sizes):
            got = units.listing(list(sizes)) if sizes else "none"
            raise InputError(f"This policy takes the sizes {units.listing(self.sizes)}, and was given {got}.")
        for name, value in given.items():
            if not isinstance(value, numbers.Real) or not 0 <= value < 1e100:
                raise InputError(f"The size {name} must be a number from 0 up, not {value!r:.40}.")
        rule = self.rule
        while isinstance(rule, Rule):
            rule = rule.then if rule.holds(given) else rule.otherwise
        return rule

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Policy:
        path = Path(path).expanduser()
        data = store.read_text_bytes(path, LIMIT_BYTES)
        with store.decoding(path, "isn't a policy ({}). Write one with ridgeline route fit."):
            document = msgspec.json.decode(data)
            if isinstance(document, dict) and "format" in document:
                store.check_format(document["format"], path)
            if isinstance(document, dict) and "entries" in document:
                raise InputError(f"{path} is a table of policies. Write one chip's with route estimate --target.")
            policy = msgspec.convert(document, cls)
            policy.check()
        return policy

    def check(self) -> None:
        for rule, depth in walk(self.rule):
            if depth > MAX_DEPTH:
                raise msgspec.ValidationError(f"its rules nest more than {MAX_DEPTH} deep")
            if isinstance(rule, str) and rule not in self.backends:
                raise msgspec.ValidationError(f"it picks {rule!r:.40}, which isn't among its backends")
            if isinstance(rule, Rule) and not (rule.factors(1) and rule.product.keys() <= set(self.sizes)):
                raise msgspec.ValidationError("a rule's product isn't one of its sizes")
