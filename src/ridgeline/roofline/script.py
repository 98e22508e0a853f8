"""Makes a profile of one step from what was seen of a script: timed steps give its length, and traced ones its ops."""

import os
import statistics
from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from itertools import compress

from msgspec.structs import replace

from ridgeline.cost.calls import Call
from ridgeline.cost.device_work import named_call
from ridgeline.cost.floors import Floor, peak_flops
from ridgeline.cost.rows import LayerKey, Scored, layer_key
from ridgeline.cost.traffic import FREE
from ridgeline.hardware import local
from ridgeline.records import BETWEEN_OPS, Hardware, Profile, Samples, Site
from ridgeline.records.script import ScriptRun, Throughput
from ridgeline.records.source import Leaf
from ridgeline.roofline import communication, python_time, remainder
from ridgeline.roofline import device as on_device
from ridgeline.roofline.assemble import assemble
from ridgeline.roofline.attribution import Attribution, TimedStep, attribute
from ridgeline.roofline.company import Company, summary_of
from ridgeline.roofline.evidence import Script, Usage
from ridgeline.roofline.excerpts import with_sources
from ridgeline.roofline.findings import find
from ridgeline.roofline.memory.use import Memory, MemoryUse
from ridgeline.roofline.seen import Seen, chosen_steps, in_workers, other_sizes
from ridgeline.watching.messages import PlainStep, Step, Totals, TracedStep, WorkerSamples

Timed = Sequence[PlainStep | TracedStep]

ENOUGH_SAMPLED_S = 0.03  # less has too few samples, and the traced steps must say where Python's time goes
TRACED_ONLY = "No step ran without tracing, so the times include its cost, most of all in pure Python."
COLD = "It ran once, with no warm-up, so the times include first-call costs and the profiler's own."
ON_MPS = (
    "MPS reports no kernel times, so all times are the host's. Rows show where it issued or awaited the work, Python "
    "may have run beside the GPU, and a step's time is right only if the script waits for a result in every step."
)
NOT_PROBED = "The GPU's idle time is put down to lines by a step that tracing slowed, and its causes are unknown."
SCALED = (
    "The traced steps' ops took {:.2f}x the time that the other steps leave for them. The rows are scaled to fit, so "
    "trust their order more than their values."
)
NO_OPS = "No step could be traced, so there are times but no ops, work or floors."


def _ops(traced: TracedStep, wall_s: float) -> TimedStep:
    works = communication.is_work(traced.calls)
    calls, times_s = [*compress(traced.calls, works)], [*compress(traced.times_s, works)]
    if traced.devices[0].startswith("cuda"):
        calls, times_s, *_ = on_device.timed_step([*map(communication.without_kernels, calls)], wall_s, wall_s)
    kept = [at for at, call in enumerate(calls) if call.name != BETWEEN_OPS]
    return TimedStep([calls[at] for at in kept], [times_s[at] for at in kept])


def _attributed(
    steps: Sequence[TimedStep], hardware: Hardware | None, wall_s: float, python_s: float, *, on_gpu: bool
) -> Attribution:
    """The ops get what Python leaves of the step. On a GPU they take their kernels' time, with Python beside."""
    if not (steps and hardware):
        return Attribution([], {}, 1.0)
    ops_s = statistics.median_low(sum(step.times_s) for step in steps)
    if on_gpu:
        return attribute(steps, hardware, min(ops_s, wall_s))
    dispatch_s = min(max(0.0, wall_s - python_s - ops_s), python_time.MAX_DISPATCH_S * len(steps[-1].calls))
    return attribute(steps, hardware, max(wall_s - python_s - dispatch_s, min(ops_s, wall_s) / 4))


def _throughput(steps: Sequence[Step], calls: Sequence[Call], hardware: Hardware | None, wall_s: float) -> Throughput:
    def rate(counts: Sequence[int | None]) -> float | None:
        return statistics.fmean(filter(None, counts)) / wall_s if all(counts) else None

    work = Counter[str | None]()
    for call in calls:
        if (cost := call.fused or call.cost) and not call.recomputed:
            work[cost.dtype] += cost.matmul_flops
    peaks = {dtype: peak_flops(hardware, dtype) if hardware else None for dtype in +work}
    return Throughput(
        steps_per_s=1 / wall_s,
        samples_per_s=rate([step.samples for step in steps]),
        tokens_per_s=rate([step.tokens for step in steps]),
        mfu=sum(work[dtype] / (peak or 1) for dtype, peak in peaks.items()) / wall_s
        if peaks and all(peaks.values())
        else None,
    )


def _usage(plain: Sequence[PlainStep], threads: int) -> Usage | None:
    if not plain or any(each.step.oddity for each in plain):  # an evaluation's or a checkpoint's would be in it
        return None
    cpu_s, system_s, faults = (statistics.fmean(column) for column in zip(*(each.usage for each in plain), strict=True))
    cores_busy = cpu_s / statistics.fmean(each.step.span[1] - each.step.span[0] for each in plain)
    working = statistics.median_low(len(each.waits_s) for each in plain)
    return Usage(threads, cores_busy, system_s, faults, working, statistics.fmean(sum(each.waits_s) for each in plain))


def _memory(seen: Seen, traced: Sequence[TracedStep], totals: Totals) -> Memory | None:
    if not traced:
        return None
    use = MemoryUse(traced[-1].devices[0], is_script=True)
    for each in seen.traced:
        use.add(each.calls, each.memory, counts=any(each is kept for kept in traced))
    return use.evidence(totals.paths)


def _hardware(traced: TracedStep, totals: Totals) -> Hardware:
    if totals.visible_gpus is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = totals.visible_gpus
    return local.measure(traced.devices[0], traced.threads)


def _in_python(
    seen: Seen, traced: Sequence[TracedStep], timed: Timed, workers: Sequence[WorkerSamples], wall_s: float
) -> tuple[dict[Leaf, float], dict[Site, float]]:
    """The part of each line's time in which no op runs, and the host's time outside ops and collectives."""
    shares = {leaf: share for each in (*seen.traced, *traced) for leaf, share in (each.shares or {}).items()}
    if any(each.shares is None for each in traced):
        return shares, {}
    watched = timed if sum(each.step.time_s for each in timed) > ENOUGH_SAMPLED_S or not traced else traced
    spent = in_workers([each.spent for each in watched], workers)
    return shares, communication.apart(python_time.outside_ops(spent, shares, wall_s))[1]


def _with_remainder(
    ops: Attribution, rest: remainder.Remainder, samples: Samples, *, is_traced: bool
) -> tuple[list[Scored], dict[LayerKey, Samples]]:
    between = named_call(BETWEEN_OPS, None, FREE if is_traced else None)
    idle = Scored(between, layer_key(between), Floor(0, 0, None) if is_traced else None, rest.between_s)
    count, ops_s = max((len(each.times_s) for each in ops.samples.values()), default=1), samples.mean_s - rest.between_s
    layers = {**ops.samples, idle.key: Samples([max(0.0, t - ops_s) for t in (samples.times_s * count)[-count:]])}
    return [*ops.scored, *rest.collectives, idle], layers | communication.samples(rest.collectives, count)


def _caveats(
    traced: Sequence[TracedStep], rest: remainder.Remainder, scale: float, *, is_timed: bool, is_cold: bool
) -> Iterator[str]:
    if not traced:
        yield NO_OPS
        return
    yield from traced[-1].notes
    if not is_timed:
        yield COLD if is_cold else TRACED_ONLY
    elif not 2 / 3 < scale < 1.5:
        yield SCALED.format(1 / scale)
    if traced[-1].devices[0].startswith("cuda") and not rest.timeline.idle_causes and rest.between_s:
        yield NOT_PROBED
    if traced[-1].devices == ["mps"]:
        yield ON_MPS


def _of_steps(
    name: str,
    seen: Seen,
    totals: Totals,
    roofs: Hardware | None,
    notes: Sequence[str],
    company: Company | None = None,
    *,
    is_prefill: bool,
) -> Profile | None:
    traced, plain = chosen_steps(seen, is_prefill)
    timed: Timed = plain or traced
    if not timed or not (wall_s := (samples := Samples([each.step.time_s for each in timed])).mean_s):
        return None
    hardware = seen.hardware = seen.hardware or roofs or (_hardware(traced[-1], totals) if traced else None)
    on_gpu = bool(traced) and traced[-1].devices[0].startswith("cuda")

    workers = [each for each in seen.workers if any(_overlap(each.span, step.step.span) for step in timed)]
    (shares, sampled), spent = _in_python(seen, traced, timed, workers, wall_s), [each.spent for each in timed]
    steps = [step for each in traced if (step := _ops(each, wall_s)).calls]
    waits_s = {} if on_gpu else communication.waited(spent, wall_s, steps)
    own_s = max(wall_s / 1000, wall_s - sum(waits_s.values()))
    ops = _attributed(steps, hardware, own_s, sum(sampled.values()), on_gpu=on_gpu)
    known = remainder.Step(wall_s, ops.scored, traced, spent, sampled, seen.place)
    probe = None if is_prefill else seen.probe
    rest = remainder.on_gpu(known, probe, shares) if on_gpu else remainder.on_host(known, waits_s)

    is_cold = seen.kind == "script" or is_prefill
    notes = [*notes, *_caveats(traced, rest, ops.scale, is_timed=bool(plain), is_cold=is_cold)]
    notes += () if is_prefill else other_sizes(seen)
    if roofs:
        notes.append(f"The times are this machine's, but the floors are those of {roofs.name}.")
    throughput = _throughput([each.step for each in timed], [item.call for item in ops.scored], hardware, wall_s)
    if seen.place and not is_prefill:
        seen.summary = summary_of(rest, ops.scored, throughput, totals.run.ending)
    run = totals.run if seen.kind != "script" else _as_one_step(totals.run, wall_s)
    script = Script(run, *totals[1:5], workers=max((each.workers for each in workers), default=None))
    script = script._replace(samples=timed[-1].step.samples, rank=rest.timeline.rank)
    timelines = [rest.timeline] if on_gpu or seen.place else []
    if seen.place:
        script = script._replace(sharers=seen.place.sharers)
    if company and seen.summary:
        timelines, throughput = company.timelines, company.throughput(throughput)
        script = script._replace(lateness=company.lateness(seen.summary))
        notes += company.notes(rest.timeline.rank or 0)
    profile = assemble(
        name,
        *_with_remainder(ops, rest, samples, is_traced=bool(traced)),
        samples,
        hardware,
        usage=_usage(plain, traced[-1].threads) if traced else None,
        notes=notes,
        timelines=timelines,
        straggler=company.straggler if company else None,
        python=rest.python if all(each.shares is not None for each in traced) else None,
        script=script,
        sync_site=rest.sync_site,
        diagnose=find if traced else lambda _: [],
        consecutive=len(plain) or None,
        throughput=throughput,
        kernel_s=on_device.kernel_s([each.calls for each in traced]) if on_gpu else None,
        memory=_memory(seen, traced, totals),
    )
    return with_sources(profile, ChainMap(totals.paths, *(each.paths for each in workers)))


def _overlap(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return first[0] < second[1] and second[0] < first[1]


def _as_one_step(run: ScriptRun, step_s: float) -> ScriptRun:
    rest_s = max(0.0, run.start_up_s + run.steps_s + run.other_s - step_s)
    return replace(run, kind="script", step="the whole script", steps=1, steps_s=step_s, start_up_s=rest_s, other_s=0.0)


def profile_of(
    name: str, seen: Seen, roofs: Hardware | None, notes: Sequence[str], company: Company | None = None
) -> Profile | None:
    """None if it has no step."""
    if not (totals := seen.totals):
        return None
    if not (profile := _of_steps(name, seen, totals, roofs, notes, company, is_prefill=False)):
        return None
    prefill = _of_steps(f"{name}, prefill", seen, totals, roofs, (), is_prefill=True)
    return replace(profile, prefill=prefill and replace(prefill, run=None, timelines=[]))
