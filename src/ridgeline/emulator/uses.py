"""What a function does with the values that it loads, which decides the checks that a shared read gets.

The compiler loads a vector's padding with its fields, and turns `c ? s[i] : 0` into a load and then a selection. The
author wrote neither read, so neither is a hazard.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ridgeline.emulator.graphs import reachable
from ridgeline.emulator.ptx import NAME, Function, Instruction, Module

# These can't change memory, order threads or branch.
PURE = re.compile(r"(ld|mov|cvta?|set|setp|selp|add|sub|mul|mad|fma|min|max|abs|neg|and|or|xor|not|sh[lrf]|prmt|bfe)\.")


class Hoisted(NamedTuple):
    """One item of a load, which matters only where a selection takes it."""

    load: Instruction
    item: int
    taken_if: bool


def listed(text: str) -> list[str]:
    """The members of a vector operand, or the operand itself."""
    return [each for each in text.strip("{}()").split(",") if each]


class Uses:
    def __init__(self, function: Function) -> None:
        self._code = code = function.instructions
        self._labels = {at for scope in {each.scope for each in code} for at in scope.labels.values()}
        self._mentions: defaultdict[str, list[int]] = defaultdict(list)
        for at, each in enumerate(code):
            for name in set(re.findall(NAME, " ".join(each.operands))):
                self._mentions[name].append(at)
        self.hoisted: defaultdict[int, list[Hoisted]] = defaultdict(list)  # by the position of the selection
        self.guesses = self._guesses()

    def _guesses(self) -> set[str]:
        """The registers that a compare-and-swap expects to find. It checks them, so they may be stale."""
        swaps = [each for each in self._code if each.opcode.startswith("atom.") and ".cas" in each.opcode]
        moved_from = defaultdict(list)
        for each in self._code:
            if each.opcode.startswith("mov.") and each.operands:
                moved_from[each.operands[0]].append(each.operands[-1])
        return reachable((name for each in swaps for name in each.operands[2:3]), moved_from.__getitem__)

    def checked_items(self, position: int) -> tuple[int, ...]:
        """Those of a load to check at once. Of the rest, some are unused, and some are left to a selection."""
        load = self._code[position]
        if not re.fullmatch(r"ld\.shared(\.v\d)?\.[bsuf]\d+", load.opcode):
            return tuple(range(len(listed(load.operands[0]))))
        checked = []
        for item, name in enumerate(listed(load.operands[0])):
            if selection := self._selection(position, name):
                self.hoisted[selection[0]].append(Hoisted(load, item, selection[1]))
            elif len(self._mentions[name]) > 1:
                checked.append(item)
        return tuple(checked)

    def _selection(self, position: int, name: str) -> tuple[int, bool] | None:
        """Where the value's only use leads to a `selp` in straight code, and whether it is the first choice."""
        load = self._code[position]
        address = load.operands[1].strip("[]").partition("+")[0]
        if load.guard or address in listed(load.operands[0]):
            return None
        for at in range(position + 1, len(self._code)):
            each = self._code[at]
            straight = PURE.match(each.opcode) and at not in self._labels and not each.guard
            if len(self._mentions[name]) != 2 or not straight or each.operands[:1] in ([], [address]):
                break
            if at == self._mentions[name][1]:
                if each.opcode.startswith("selp.") and each.operands[1:3].count(name) == 1:
                    return (at, each.operands[1] == name) if each.scope is load.scope else None
                if each.opcode.startswith("ld."):
                    break
                name = each.operands[0]
        return None


def opcodes_under(module: Module, callee: str) -> set[str]:
    """Those of a function and all that it calls. A pointer may name any function."""
    devices = {name for name, each in module.functions.items() if not each.is_kernel}
    code = defaultdict(list, {name: each.instructions for name, each in module.functions.items()})

    def called(name: str) -> Iterable[str]:
        calls = (each for each in code[name] if each.opcode.startswith("call"))
        return devices if name.startswith("%") else [operand for each in calls for operand in each.operands]

    return {each.opcode for name in reachable([callee], called) for each in code[name]}
