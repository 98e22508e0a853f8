"""`ridgeline.load`: tells a saved profile from a profiler trace, and reads either."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from ridgeline import garbage, hub, store, units
from ridgeline.cost.rows import Scored
from ridgeline.errors import InputError
from ridgeline.hardware import choice
from ridgeline.records import Profile, Samples, Site
from ridgeline.records.notes import Hint
from ridgeline.records.profile import Inference
from ridgeline.roofline import breakdown, migration
from ridgeline.roofline.assemble import assemble
from ridgeline.roofline.evidence import WORTH_SAYING, Context
from ridgeline.traces import architecture, files, ranks, scatter, twins
from ridgeline.workloads import configs

SOURCES: dict[Inference, str] = {
    "twin": "from the same kernels in linked steps",
    "eager trace": "from the eager trace",
    "model": "from the model's config, at the least that routing and the sequences' lengths allow",
    "routing": "from experts' weights, at the least that routing allows",
}


class _Header(msgspec.Struct):
    format: object = None
    rows: msgspec.Raw = msgspec.Raw()


def load(
    path: str | os.PathLike[str],
    *,
    hardware: choice.Choice | None = None,
    model: str | os.PathLike[str] | None = None,
    tp: int | None = None,
    shapes_from: str | os.PathLike[str] | None = None,
) -> Profile:
    """Reads a saved profile, a trace that torch.profiler exported, or a folder or archive of ranks' traces.

    `hardware` says whose roofs apply to a trace: a catalogue name, a file, or "local" for this machine's CPU.
    By default it is the GPU that the trace names.

    For kernels whose work the trace doesn't record, `model` is the config, folder or name of the model that vLLM or
    SGLang served, with `tp` its tensor parallel size, and `shapes_from` a trace of the same work with graphs off.
    """
    path = Path(path).expanduser()
    roofs = None if hardware is None else choice.resolve(hardware)
    if tp is not None and (model is None or type(tp) is not int or tp < 1):
        raise InputError("--tp is the number of GPUs that each layer of --model is split over. Give both.")
    served = None if model is None else _architecture(os.fspath(model))._replace(shards=tp)
    try:
        with garbage.uncollected():
            example = None if shapes_from is None else _example(Path(shapes_from).expanduser())
            if isinstance(found := files.read(path, partial(ranks.analyse, ranks.Given(roofs, served, example))), list):
                return _of_ranks(files.title(path), found, has_model=bool(served))
            profile = _saved_profile(found, path)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a profile or a trace.") from None
    if roofs:
        raise InputError(f"{path} is a saved profile, whose floors are set. Give --hardware with the trace or the run.")
    if served or example:
        raise InputError(
            f"{path} is a saved profile, whose rows are set. Give --model or --shapes-from with the trace."
        )
    return profile


def _architecture(source: str) -> architecture.Architecture:
    config, name = configs.read(source), hub.name_of(source)
    return architecture.of_config(config, f"this {config['model_type']:.60}" if name == "config" else name)


def _example(path: Path) -> twins.Example:
    """Of several ranks, the first."""
    if not isinstance(found := files.read(path, ranks.as_example), list):
        raise InputError(f"{path} isn't a trace. --shapes-from takes what torch.profiler exported, with graphs off.")
    return found[0]


def _of_ranks(name: str, found: Sequence[ranks.Rank], *, has_model: bool) -> Profile:
    notes = ranks.number(found, name) if len(found) > 1 else []
    found = sorted(found, key=lambda rank: rank.number or 0)
    timelines = ranks.with_shared_waits([each for rank in found for each in rank.timelines])
    notes += _inferred([item for rank in found for item in rank.scored])
    if (unseen_s := max(each.unseen_s for each in timelines)) > WORTH_SAYING * max(e.total.wall_s for e in timelines):
        notes.append(
            f"The first GPU event starts {units.seconds(unseen_s)} after its launch. That counts as idle, but the GPU "
            "was probably still running earlier work, which the trace doesn't hold."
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
    notes += map(Hint, fullest.peak.notes) if fullest.peak else []
    profile = assemble(
        name,
        [item for rank in found for item in rank.scored],
        ranks.mean_samples(found),
        Samples(steps_s or [wall_s]),
        next(filter(None, (rank.hardware for rank in found)), None),
        notes=[*(note for rank in found for note in rank.notes), *notes],
        timelines=timelines,
        straggler=ranks.straggler(timelines),
        steps=len(steps_s) or None,
        scatter=scatter.mean([rank.scatter for rank in found]),
        kernel_s=sum(rank.kernel_s for rank in found),  # 0 in a CPU's trace
        python=python,
        context=Context(any(rank.has_graphs for rank in found), any(rank.is_served for rank in found), has_model),
        sync_site=max(found, key=_sync_s).sync_site,
        peak_memory_bytes=fullest.peak_memory_bytes,
    )
    if fullest.peak:
        profile = msgspec.structs.replace(profile, memory=fullest.peak.parts, memory_curve=fullest.peak.curve)
    # Scopes alone can show a wait for the loader, but not whose the rest of the time between ops is.
    if not any(rank.has_stacks for rank in found):
        profile = msgspec.structs.replace(profile, lines=None, activities=None)
    is_told = all(rank.has_phases for rank in found)
    scored = [item for rank in found for item in rank.scored]
    return msgspec.structs.replace(
        profile, phases=breakdown.of_a_step(scored, python, profile.budget) if is_told else None
    )


def _inferred(scored: Sequence[Scored]) -> list[str]:
    times_s = defaultdict[Inference, float](float)
    for item in scored:
        if item.key.row.inferred:
            times_s[item.key.row.inferred] += item.time_s
    total_s = sum(item.time_s for item in scored) or 1
    parts = [f"{units.percent(s / total_s)} of the kernels' time, {SOURCES[how]}" for how, s in times_s.items()]
    return [f"Work and floors are inferred for {'; and for '.join(parts)}."] if parts else []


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
