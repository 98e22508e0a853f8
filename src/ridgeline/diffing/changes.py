"""Finds the rows and modules that changed, and names each as narrowly as the change allows."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from ridgeline.arrays import Floats
from ridgeline.cost.rows import INDEX, fold
from ridgeline.diffing.pairing import Pair
from ridgeline.grouping import grouped
from ridgeline.records import Change
from ridgeline.records.diff import Status
from ridgeline.timing.comparison import median_margin

# Where its tensors happen to lie in memory moves a layer from one process to the next, which no sample shows.
MIN_RELATIVE = 0.15
MIN_OF_STEP = {"module": 0.02, "row": 0.01}
Layers = tuple[int, ...]


class Changes:
    def __init__(self, pair: Pair, expected_s: Floats, steady_s: Sequence[Floats], doubt: float = 0.0) -> None:
        """`steady_s` has each side's samples, less the drift within its run. `doubt` is noise that they hide."""
        self._min_relative = MIN_RELATIVE + doubt
        self._pair, self._expected_s, self._steady_s = pair, expected_s, steady_s
        self._step_s = min(pair.old.step_s, pair.new.step_s)

    def modules(self) -> list[Change]:
        inside: dict[str, list[int]] = defaultdict(list)
        for at, key in enumerate(self._pair.keys):
            parts = key.module.split(".") if key.module else []
            for depth in range(1, len(parts) + 1):
                inside[".".join(parts[:depth])].append(at)
        repeats = grouped(inside, lambda path: INDEX.sub("*", path))
        # Of two names for the same layers, the deeper one is kept.
        names = {tuple(at for path in paths for at in inside[path]): fold(paths) for paths in repeats.values()}
        names |= {tuple(layers): path for path, layers in inside.items()}
        return _by_size(self._change(layers, names[layers], "module") for layers in self._pick(names, "module"))

    def rows(self) -> list[Change]:
        keys, found = self._pair.keys, []
        for layers in grouped(range(len(keys)), lambda at: keys[at].row).values():
            picked = self._pick([tuple(layers), *((at,) for at in layers)], "row")
            if rest := tuple(sorted(set(layers).difference(*picked))):
                picked.append(rest)
            found += [self._change(part, fold(keys[at].module for at in part), "row") for part in picked]
        # A row may lie outside a trace's steps, or in too few of them to be in the typical one.
        return _by_size(change for change in found if change.old_s or change.new_s)

    def _pick(self, candidates: Iterable[Layers], unit: str) -> list[Layers]:
        """The changed sets that don't overlap. Squared excess over size favours the tightest that holds a change."""

        def tightness(layers: Layers) -> float:
            expected_s, new_s = self._sums(layers)
            return (new_s - expected_s) ** 2 / max(expected_s, new_s)

        picked, taken = [], set[int]()
        for layers in sorted((c for c in candidates if self._is_changed(c, unit)), key=tightness, reverse=True):
            if taken.isdisjoint(layers):
                picked.append(layers)
                taken.update(layers)
        return picked

    def _sums(self, layers: Layers) -> tuple[float, float]:
        return float(self._expected_s.take(layers).sum()), float(self._pair.new.time_s.take(layers).sum())

    def _is_changed(self, layers: Layers, unit: str) -> bool:
        expected_s, new_s = self._sums(layers)
        excess_s = abs(new_s - expected_s)
        if excess_s <= max(MIN_OF_STEP[unit] * self._step_s, self._min_relative * min(expected_s, new_s)):
            return False
        sums_s = (side.take(layers, axis=0).sum(axis=0).tolist() for side in self._steady_s)
        return excess_s > math.hypot(*map(median_margin, sums_s))

    def _change(self, layers: Layers, module: str | None, unit: str) -> Change:
        old_s, new_s = (
            float(side.time_s.take(layers).sum()) if side.present.take(layers).any() else None
            for side in (self._pair.old, self._pair.new)
        )
        excess_s = float(np.diff(self._sums(layers))[0])
        status: Status = "unchanged"
        if old_s is None or new_s is None:
            status = "appeared" if old_s is None else "vanished"
        elif self._is_changed(layers, unit):
            status = "slower" if excess_s > 0 else "faster"
        row = self._pair.rows[layers[0]] if unit == "row" else None
        return Change(
            op=row.op if row else None,
            label=f"{row.label} {row.shape_text}".strip() if row else "",
            module=module,
            shapes=row.shapes if row else None,
            status=status,
            old_s=old_s,
            new_s=new_s,
            excess_s=excess_s,
        )


def _by_size(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: (change.status == "unchanged", -abs(change.excess_s)))
