"""`ridgeline.load`: tells a saved profile from a profiler trace, and reads either."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec

from ridgeline import garbage, store
from ridgeline.errors import InputError
from ridgeline.hardware import choice
from ridgeline.records import Profile, Samples, Site
from ridgeline.roofline import migration
from ridgeline.roofline.assemble import assemble
from ridgeline.traces import files, ranks, scatter
from ridgeline.workloads import configs


class _Header(msgspec.Struct):
    format: object = None
    rows: msgspec.Raw = msgspec.Raw()


def load(path: str | os.PathLike[str], *, hardware: choice.Choice | None = None) -> Profile:
    """Reads a saved profile, a trace that torch.profiler exported, or a folder or archive of ranks' traces.

    `hardware` says whose roofs apply to a trace: a catalogue name, a file, or "local" for this machine's CPU.
    By default it is the GPU that the trace names.
    """
    path = Path(path).expanduser()
    roofs = None if hardware is None else choice.resolve(hardware)
    try:
        with garbage.uncollected():
            if isinstance(found := files.read(path, roofs), list):
                return _of_ranks(files.title(path), found)
            profile = _saved_profile(found, path)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a profile or a trace.") from None
    if roofs:
        raise InputError(f"{path} is a saved profile, whose floors are set. Give --hardware with the trace or the run.")
    return profile


def _of_ranks(name: str, found: Sequence[ranks.Rank]) -> Profile:
    notes = ranks.number(found, name) if len(found) > 1 else []
    found = sorted(found, key=lambda rank: rank.number or 0)
    timelines = [each for rank in found for each in rank.timelines]
    if len(timelines) > 1:
        notes.append(
            f"Rows, work, phases and findings add up the {len(timelines)} devices. The time is the longest one's."
        )
    if 1 < len(found) < (world := found[0].world_size or 0):
        notes.append(f"These are {len(found)} of the job's {world} ranks, so a slower one may be missing.")
    if len({rank.hardware and rank.hardware.name for rank in found}) > 1:
        notes.append("The ranks' hardware differs. Each has its own floors, and the roofs shown are the first one's.")
    wall_s = max(each.total.wall_s for each in timelines)
    steps_s = ranks.step_times(timelines)
    if len({len(each.steps or ()) for each in timelines} | {len(steps_s)}) > 1:
        notes.append("The devices' traces cover different steps. Only those that they share are counted as steps.")
    python = Counter[Site]()
    for rank in found:
        python.update(rank.python)
    fullest = max(found, key=lambda rank: rank.peak_memory_bytes or 0)
    notes += fullest.peak.notes if fullest.peak else []
    profile = assemble(
        name,
        [item for rank in found for item in rank.scored],
        ranks.mean_samples(found),
        Samples(steps_s or [wall_s]),
        next(filter(None, (rank.hardware for rank in found)), None),
        notes=list(dict.fromkeys([*(note for rank in found for note in rank.notes), *notes])),
        timelines=timelines,
        straggler=ranks.straggler(timelines),
        steps=len(steps_s) or None,
        scatter=scatter.mean([rank.scatter for rank in found]),
        kernel_s=sum(rank.kernel_s for rank in found),  # 0 in a CPU's trace
        python=python,
        sync_site=max(found, key=_sync_s).sync_site,
        peak_memory_bytes=fullest.peak_memory_bytes,
    )
    if fullest.peak:
        profile = msgspec.structs.replace(profile, memory=fullest.peak.parts, memory_curve=fullest.peak.curve)
    # Scopes alone can show a wait for the loader, but not whose the rest of the time between ops is.
    if not any(rank.has_stacks for rank in found):
        profile = msgspec.structs.replace(profile, lines=None, activities=None)
    return profile if all(rank.has_phases for rank in found) else msgspec.structs.replace(profile, phases=None)


def _sync_s(rank: ranks.Rank) -> float:
    return sum(each.idle_causes.get("sync", 0) for each in rank.timelines)


def _saved_profile(data: bytes, path: Path) -> Profile:
    if not data.strip():
        raise InputError(f"{path} is empty.")
    with store.decoding(path, "isn't a readable profile or trace: {}"):
        header = msgspec.json.decode(data, type=_Header)
        if header.format is not None and (header.rows or isinstance(header.format, int)):
            store.check_format(header.format, path)
        if header.format is None or not header.rows:
            raise InputError(
                f"{path} is JSON, but not a profile or a trace. Save one with `ridgeline profile -o FILE.json`, "
                "or with torch.profiler's export_chrome_trace."
            )
        return migration.migrated(msgspec.json.decode(data, type=Profile))


def is_saved(target: str) -> bool:
    """Whether it names something that `load` reads, and not a model to run."""
    path = Path(target).expanduser()
    if os.path.isdir(path):  # noqa: PTH112  # never raises
        names = [file.name for file in files.candidates(path)]
        return bool(names) and "config.json" not in names
    return target.lower().endswith(files.SAVED_SUFFIXES) and not configs.is_config(target)
