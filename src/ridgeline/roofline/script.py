"""Makes a profile of one step from what was seen of a script: timed steps give its length, and traced ones its ops."""

import os
import statistics
from collections import ChainMap, Counter
from collections.abc import Sequence
from itertools import compress

from msgspec.structs import replace

from ridgeline.cost.calls import Call
from ridgeline.cost.device_work import named_call
from ridgeline.cost.floors import Floor, peak_flops
from ridgeline.cost.rows import Scored, layer_key
from ridgeline.cost.traffic import FREE
from ridgeline.hardware import local
from ridgeline.records import BETWEEN_OPS, Hardware, Profile, Samples
from ridgeline.records.script import ScriptRun, Throughput
from ridgeline.roofline import communication, python_time, remainder
from ridgeline.roofline import device as on_device
from ridgeline.roofline.assemble import assemble
from ridgeline.roofline.attribution import Attribution, TimedStep, attribute
from ridgeline.roofline.company import Company, summary_of
from ridgeline.roofline.evidence import Script, Usage
from ridgeline.roofline.excerpts import with_sources
from ridgeline.roofline.findings import find
from ridgeline.roofline.memory.use import Memory, MemoryUse
from ridgeline.roofline.seen import Seen, chosen_steps, in_workers
from ridgeline.watching.messages import PlainStep, Step, Totals, TracedStep

ENOUGH_SAMPLED_S = 0.03  # less has too few samples, and the traced steps must say where Python's time goes
TRACED_ONLY = "No step ran without tracing, so the times include its cost, most of all in pure Python."
COLD = "It ran once, with no warm-up, so the times include first-call costs and the profiler's own."
ON_MPS = (
    "MPS reports no kernel times, so all times are the host's. Rows show where it issued or awaited the work, Python "
    "may have run beside the GPU, and a step's time is right only if the script waits for a result in every step."
)
NOT_PROBED = "The GPU's idle time is put down to lines by a step that tracing slowed, and its causes are unknown."
NO_OPS = "No step could be traced, so there are times but no ops, work or floors."


def _ops(traced: TracedStep, wall_s: float) -> TimedStep:
    works = communication.is_work(traced.calls)
    calls, times_s = [*compress(traced.calls, works)], [*compress(traced.times_s, works)]
    if traced.devices[0].startswith("cuda"):
        calls, times_s, *_ = on_device.timed_step([*map(communication.without_kernels, calls)], wall_s, wall_s)
    kept = [at for at, call in enumerate(calls) if call.name != BETWEEN_OPS]
    return TimedStep([calls[at] for at in kept], [times_s[at] for at in kept])


def _attributed(
    steps: Sequence[TimedStep], hardware: Hardware, wall_s: float, python_s: float, *, on_gpu: bool
) -> Attribution:
    """The ops get what Python leaves of the step. On a GPU they take their kernels' time, with Python beside."""
    if not steps:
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
        if (cost := call.cost or call.fused) and not call.recomputed:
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
    return Usage(threads, cpu_s / statistics.fmean(each.step.time_s for each in plain), system_s, faults)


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
    timed: Sequence[PlainStep | TracedStep] = plain or traced
    if not timed or not (wall_s := (samples := Samples([each.step.time_s for each in timed])).mean_s):
        return None
    notes = [*notes, *(note for each in traced[-1:] for note in each.notes)]
    notes += [NO_OPS] if not traced else [] if plain else [COLD if seen.kind == "script" or is_prefill else TRACED_ONLY]
    hardware = seen.hardware = seen.hardware or roofs or (_hardware(traced[-1], totals) if traced else None)
    if roofs:
        notes.append(f"The times are this machine's, but the floors are those of {roofs.name}.")

    workers = [each for each in seen.workers if any(_overlap(each.span, step.step.span) for step in timed)]
    shares = {leaf: share for each in (*seen.traced, *traced) for leaf, share in (each.shares or {}).items()}
    has_lines = all(each.shares is not None for each in traced)
    watched = timed if sum(samples.times_s) > ENOUGH_SAMPLED_S or not traced else traced
    in_python = in_workers([each.spent for each in watched], workers)
    sampled = python_time.outside_ops(in_python, shares, wall_s) if has_lines else {}
    sampled, spent = communication.apart(sampled)[1], [each.spent for each in timed]
    on_gpu = bool(traced) and traced[-1].devices[0].startswith("cuda")
    ops = [step for each in traced if (step := _ops(each, wall_s)).calls]
    waits_s = {} if on_gpu else communication.waited(spent, wall_s, ops)
    own_s, python_s = max(wall_s / 1000, wall_s - sum(waits_s.values())), sum(sampled.values())
    scored, layers, scale = _attributed(ops, hardware, own_s, python_s, on_gpu=on_gpu) if hardware else ([], {}, 1.0)
    if plain and not 2 / 3 < scale < 1.5:
        notes.append(
            f"The traced steps' ops took {1 / scale:.2f}x the time that the other steps leave for them. The rows are "
            "scaled to fit, so trust their order more than their values."
        )
    known, probe = (
        remainder.Step(wall_s, scored, traced, spent, sampled, seen.place),
        None if is_prefill else seen.probe,
    )
    rest = remainder.on_gpu(known, probe, shares) if on_gpu else remainder.on_host(known, waits_s)
    notes += [NOT_PROBED] if on_gpu and not rest.timeline.idle_causes and rest.between_s else []
    notes += [ON_MPS] if traced and traced[-1].devices == ["mps"] else []
    calls, ops_s = [item.call for item in scored], wall_s - rest.between_s
    throughput = _throughput([each.step for each in timed], calls, hardware, wall_s)
    if seen.place and not is_prefill:
        seen.summary = summary_of(rest, scored, throughput, totals.run.ending)
    between = named_call(BETWEEN_OPS, None, FREE if traced else None)
    idle = Scored(between, layer_key(between), Floor(0, 0, None) if traced else None, rest.between_s)
    scored = [*scored, *rest.collectives, idle]
    count = max((len(each.times_s) for each in layers.values()), default=1)
    layers = {**layers, idle.key: Samples([max(0.0, t - ops_s) for t in (samples.times_s * count)[-count:]])}
    layers |= communication.samples(rest.collectives, count)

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
        scored,
        layers,
        samples,
        hardware,
        usage=_usage(plain, traced[-1].threads) if traced else None,
        notes=notes,
        timelines=timelines,
        straggler=company.straggler if company else None,
        python=rest.python if has_lines else None,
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
