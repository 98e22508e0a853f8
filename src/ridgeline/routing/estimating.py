"""Policies for chips that nobody measured."""

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement

from ridgeline import units
from ridgeline.errors import InputError
from ridgeline.progress import stage
from ridgeline.records.policy import Policy
from ridgeline.records.routing import Chip, ChipRow, Entry, Estimate, PolicyTable, Slowdown
from ridgeline.routing import calibration, chips, slowing
from ridgeline.routing.fitting import fit
from ridgeline.routing.slowing import Kinds
from ridgeline.routing.timings import Timings

NO_CONTEST = "Estimates need a CPU backend and a GPU one. Say which run on the CPU with --backend NAME=cpu."


class Anchor:
    """A measured chip."""

    def __init__(self, chip: Chip, timings: Timings, kinds: Kinds, *, one_factor: bool = False) -> None:
        if not slowing.has_both(kinds):
            raise InputError(NO_CONTEST)
        self.chip, self.timings, self.kinds, self.one_factor = chip, timings, kinds, one_factor

    def slowed(self, compute: float, bandwidth: float) -> Timings:
        return slowing.slowed(self.timings, self.kinds, compute, bandwidth, one_factor=self.one_factor)

    def policy(self, compute: float, bandwidth: float) -> Policy:
        policy = fit(self.slowed(compute, bandwidth))
        policy.origin = "estimated"
        policy.source += f", from {self.chip.title} with its GPU slowed by {self.factors(compute, bandwidth)}"
        return policy

    def factors(self, compute: float, bandwidth: float) -> str:
        return f"{compute:g}" + f" ({bandwidth:g} in bandwidth)" * (slowing.BANDWIDTH in self.kinds.values())

    def estimate(self, target: Chip, real: Timings | None = None) -> tuple[Estimate, Timings]:
        """With the times that it was fitted to."""
        slow = chips.slowdown(target, self.chip)
        timings = self.slowed(slow.compute, slow.bandwidth)
        if real:
            policy = fit(timings := calibration.calibrate(timings, self.kinds, real))
            policy.origin = "calibrated"
            policy.source += f", from {self.chip.title} and {units.plural(len(real.points), 'point')} of {real.source}"
        else:
            policy = fit(timings) if slow.basis == "measured" else self.policy(slow.compute, slow.bandwidth)
        estimate = Estimate(
            slowdown=slow,
            one_factor=self.one_factor,
            kinds=slowing.describe(self.kinds),
            calibration_points=len(real.points) if real else 0,
            policy=policy,
            notes=[] if real else _notes([slow]),
        )
        return estimate, timings


def _notes(slowdowns: Sequence[Slowdown]) -> list[str]:
    return [note for slow in slowdowns if (note := chips.beyond_the_steps(slow))]


def table(anchors: Mapping[Chip, Anchor], targets: Sequence[Chip]) -> PolicyTable:
    """Bandwidth never slows by less than compute does. Without such a backend, only equal pairs differ."""
    entries: dict[tuple[Chip, float, float], Entry] = {}
    for chip, anchor in anchors.items():
        for compute, bandwidth in combinations_with_replacement(map(float, chips.STEPS), 2):
            if compute == bandwidth or slowing.BANDWIDTH in anchor.kinds.values():
                stage(f"Fitting a policy for each slowdown, {chip.name} by {anchor.factors(compute, bandwidth)}")
                entries[chip, compute, bandwidth] = Entry(chip, compute, bandwidth, anchor.policy(compute, bandwidth))
    places = {key: at for at, key in enumerate(entries)}
    slowdowns = [chips.slowdown(target, chips.nearest(target, list(anchors))) for target in targets]
    rows = [
        ChipRow(s, places.get((s.anchor, s.compute, s.bandwidth), places[s.anchor, s.compute, s.compute]))
        for s in slowdowns
    ]
    kinds = {name: kind for anchor in anchors.values() for name, kind in slowing.describe(anchor.kinds).items()}
    one_factor = all(anchor.one_factor for anchor in anchors.values())
    return PolicyTable(
        one_factor=one_factor, kinds=kinds, entries=[*entries.values()], chips=rows, notes=_notes(slowdowns)
    )
