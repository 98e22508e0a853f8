"""What a reader should know before trusting a comparison."""

from collections.abc import Iterator

from ridgeline import units
from ridgeline.diffing import drift, memory, noise, unevenness
from ridgeline.diffing.pairing import has_one_step
from ridgeline.records import Profile
from ridgeline.records.diff import Basis, Verdict
from ridgeline.records.notes import Noise
from ridgeline.records.profile import WORTH_NAMING

MORE_WORK = 0.01


def about(old: Profile, new: Profile, verdict: Verdict, basis: Basis) -> Iterator[str]:
    if basis == "mean":
        yield slow_steps(new)
    if verdict == "too noisy" and None in map(noise.mean_margin, (old, new)):
        yield (
            "One sample proves nothing, so the changes are listed untested. Record several steps: in a trace, with the "
            "profiler's schedule and prof.step(); in Python, with ridgeline.profile in place of record."
        )
    elif has_one_step(old, new):
        yield "With one step, its calls stand in for samples. It takes more steps to tell a long wait from chance."
    elif verdict == "too noisy":
        yield Noise("For a firmer answer, profile both on one idle machine, one after the other, or trace more steps.")
    for name, profile in (("old", old), ("new", new)):
        if noise.crowding(profile) > 1:
            yield Noise(f"In the {name} trace, ops were held up at random, as when other programs take the cores.")
        if (share := noise.disturbed_share(profile)) > WORTH_NAMING:
            yield Noise(f"The {name} mean leaves out {units.percent(share)} for other programs and page faults.")
    yield from about_set_up(old, new)


def about_set_up(old: Profile, new: Profile) -> Iterator[str]:
    yield from _work(old, new)
    yield from _memory(old, new)
    yield from _differences(old, new)


def slow_steps(new: Profile) -> str:
    return f"{_slow_steps(new)} The rows describe a typical step, so they may not show it."


def _slow_steps(profile: Profile) -> str:
    samples = profile.samples.undisturbed()
    if steps := unevenness.period(unevenness.in_a_row(profile)):
        return f"The new run's slow steps come round every {steps} steps."
    if any(samples.stalls_s()):
        return samples.describe_stalls("the new run's ") + "."
    return "The new run's mean rose by more than its best steps did."


def _work(old: Profile, new: Profile) -> Iterator[str]:
    """No noise touches this. A trace's total is of all its steps, and an uncosted row's is missing."""
    is_whole = not any(each.is_trace or any(row.flops is None for row in each.rows) for each in (old, new))
    if is_whole and old.flops and new.flops and abs(new.flops / old.flops - 1) > MORE_WORK:
        yield (
            f"The profiled step's work went from {units.flops(old.flops)} to {units.flops(new.flops)}, "
            f"which is {new.flops / old.flops:.2f}x."
        )


def _memory(old: Profile, new: Profile) -> Iterator[str]:
    peaks = {"old": old.peak_memory_bytes, "new": new.peak_memory_bytes}
    known = [name for name in peaks if peaks[name] is not None]
    if len(known) == 1:
        yield f"Only the {known[0]} run has a peak memory, {units.size(peaks[known[0]])}, so it isn't compared."
    elif not known and not (old.is_trace or new.is_trace):
        yield "Neither run has a peak memory, so memory isn't checked."
    elif known and not memory.is_alike(old, new):
        yield "The two peaks of memory come from different sources or kinds of device, so neither limits the other."


def _differences(old: Profile, new: Profile) -> Iterator[str]:
    if drift.device(old) != drift.device(new):
        cause = "The hardware differs" if old.hardware and new.hardware else "One side's hardware is unknown"
        yield f"{cause}, so the change includes the hardware's own, and none of it is put down to drift."
    if sum(each.is_trace and not each.steps for each in (old, new)) == 1:
        yield "One side is a trace with no step markers. The whole of it is taken for one step."
    if len({any(row.inferred in ("model", "eager trace") for row in each.rows) for each in (old, new)}) > 1:
        yield "Only one side was loaded with --model or --shapes-from, so like kernels can be in unlike rows."
    if old.is_trace != new.is_trace:
        yield "One side is a trace, whose times include the profiler's. Rows pair by op and shapes, not by module."
    if differing := [key for key in old.settings | new.settings if old.settings.get(key) != new.settings.get(key)]:
        pairs = (f"{key} {old.settings.get(key, 'unset')} became {new.settings.get(key, 'unset')}" for key in differing)
        yield f"The settings differ: {', '.join(pairs)}."
    versions = [each.hardware.system.versions for each in (old, new) if each.hardware and each.hardware.system]
    if len(versions) == 2 and (
        moved := [n for n in versions[0] if versions[1].get(n, versions[0][n]) != versions[0][n]]
    ):
        yield f"The versions differ: {', '.join(f'{n} {versions[0][n]} became {versions[1][n]}' for n in moved)}."
