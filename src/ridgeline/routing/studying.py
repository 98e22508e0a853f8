"""How much time policies lose: on points that they haven't seen, and on devices that they haven't."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from msgspec.structs import replace

from ridgeline import units
from ridgeline.errors import InputError
from ridgeline.progress import stage
from ridgeline.records.policy import Policy, Regret
from ridgeline.records.routing import Chip, CoreCounts, SecondDevice, Simulated, Study
from ridgeline.routing import calibration, chips, fitting, slowing
from ridgeline.routing.estimating import NO_CONTEST, Anchor
from ridgeline.routing.slowing import Kinds
from ridgeline.routing.timings import Floats, Timings, summarise

SLOWDOWNS = (1.5, 2, 3, 4)
OFF_BY = 1.5
CALIBRATION_POINTS = 8
NOT_BLIND = (
    "The slowdowns of launch-bound and saturated work were read off an M5 Pro and an M1, so for that pair the "
    "estimate is not a blind test."
)


class _Simulator:
    """A simulated device is the anchor slowed by one factor. Its estimates are cross-validated too."""

    def __init__(self, timings: Timings, kinds: Kinds) -> None:
        self._timings, self._kinds = timings, kinds
        self._choices = cache(lambda *factors: fitting.held_out_choices(self.device(*factors)))

    def device(self, compute: float, bandwidth: float) -> Timings:
        return slowing.slowed(self._timings, self._kinds, compute, bandwidth, one_factor=True)

    def regrets(self, device: Timings, compute: float, bandwidth: float | None = None) -> Floats:
        matters = bandwidth and slowing.BANDWIDTH in self._kinds.values()
        return device.regrets_at(self._choices(compute, bandwidth if matters else compute))

    def weaker(self, factor: float, default: Policy | str) -> Simulated:
        stage(f"Simulating weaker devices, {factor:g} times")
        device = self.device(factor, factor)
        assumed = {
            "anchor's policy": 1,
            "exact": factor,
            "with margin": chips.step_up(factor * chips.WITHIN),
            f"{OFF_BY}x too low": chips.step_up(factor * chips.WITHIN / OFF_BY),
            f"{OFF_BY}x too high": chips.step_up(factor * chips.WITHIN * OFF_BY),
        }
        regrets = {"default": device.regrets_of(default)} | {
            name: self.regrets(device, f) for name, f in assumed.items()
        }
        return Simulated(factor, {name: summarise(each) for name, each in regrets.items()})

    def core_counts(self, anchor: Chip, table: Sequence[Chip]) -> CoreCounts | None:
        """Each chip is taken to be exactly as its benchmarks say."""
        stage("Setting core counts against benchmarks")
        errors, regrets = [], []
        for chip in table:
            if (scored := chips.slowdown(chip, anchor)).basis == "benchmarks":
                counted = chips.slowdown(replace(chip, gpu_score=None), anchor)
                device = self.device(1 / scored.q, 1 / scored.q_bandwidth)
                errors.append(abs(np.log(counted.q / scored.q)))
                regrets.append([self.regrets(device, slow.compute, slow.bandwidth) for slow in (scored, counted)])
        if not errors:
            return None
        found = {name: summarise(np.array(regrets)[:, at]) for at, name in enumerate(("benchmarks", "core counts"))}
        return CoreCounts(len(errors), float(np.exp(np.mean(errors))), float(np.exp(max(errors))), found)


def _second_device(anchor: Anchor, chip: Chip, real: Timings, default: Policy | str) -> SecondDevice:
    stage(f"Scoring estimates on {chip.name}")
    estimate, estimated = anchor.estimate(chip)
    planned = calibration.plan(estimated, anchor.kinds, CALIBRATION_POINTS)
    taken = (real.points[:, None] == planned.points).all(2).any(1)
    policies = {
        "default": default,
        "anchor's policy": fitting.fit(anchor.timings),
        "one factor": Anchor(anchor.chip, anchor.timings, anchor.kinds, one_factor=True).estimate(chip)[0].policy,
        "estimate": estimate.policy,
    }
    if taken.any() and {*map(str.casefold, real.backends)} <= {*map(str.casefold, anchor.timings.backends)}:
        policies["calibrated"] = anchor.estimate(chip, real.take(taken))[0].policy
    regrets: dict[str, Regret] = {name: summarise(real.regrets_of(policy)) for name, policy in policies.items()}
    if "calibrated" in policies and not taken.all():
        regrets["calibrated, on the other points"] = summarise(real.take(~taken).regrets_of(policies["calibrated"]))
    if len(real.points) > 1:
        regrets["its own policy, cross-validated"] = fitting.cross_validate(real)
    return SecondDevice(estimate.slowdown, regrets, real.take(taken).named() if "calibrated" in policies else [])


def study(
    timings: Timings,
    kinds: Kinds,
    device: Chip | None = None,
    table: Sequence[Chip] = (),
    second: tuple[Chip, Timings] | None = None,
    default: Policy | str | None = None,
) -> Study:
    """`default` is what a library would do with no policy for the device: unless given, it stays on the CPU."""
    if len(timings.points) < fitting.FOLDS:
        raise InputError(f"A study needs {fitting.FOLDS} points, and {timings.source} has {len(timings.points)}.")
    stage("Cross-validating")
    always = {name: summarise(timings.regrets_of(name)) for name in timings.backends}
    default = default or min(always, key=lambda name: (kinds[name] != slowing.CPU, always[name].geomean))
    result = Study(
        source=timings.source,
        device=device,
        regret=fitting.cross_validate(timings),
        fitted=summarise(timings.regrets_of(fitting.fit(timings))),
        always=always,
        default=f"always {default}" if isinstance(default, str) else f"the policy from {default.source}",
        kinds=slowing.describe(kinds),
    )
    for name, count in zip(timings.backends, timings.failed.sum(0).tolist(), strict=True):
        if count:
            result.notes.append(f"{name} failed at {units.plural(count, 'point')}, where it scores as if not timed.")
    if second and device:
        result.second_device = _second_device(Anchor(device, timings, kinds), *second, default)
        result.notes.append(NOT_BLIND)
    if not slowing.has_both(kinds):
        result.notes.append(f"No other device was simulated. {NO_CONTEST}")
        return result
    simulator = _Simulator(timings, kinds)
    result.simulated = [simulator.weaker(factor, default) for factor in SLOWDOWNS]
    result.core_counts = simulator.core_counts(device, table) if device else None
    if not result.core_counts:
        result.notes.append("To set core counts against benchmarks, give --chips and write the file as CHIP=FILE.")
    return result
