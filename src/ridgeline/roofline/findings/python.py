"""Findings about the user's own Python: what runs between ops, and loops that issue them one sample at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile

from ridgeline import units
from ridgeline.cost.rows import Scored, main_site
from ridgeline.grouping import grouped
from ridgeline.records import BETWEEN_OPS, Frame, Site
from ridgeline.records.source import StepPhase
from ridgeline.roofline.evidence import LONG_GAP_S, MAX_OF_A_KIND, Evidence
from ridgeline.roofline.findings.registry import Cause, kind

MANY_TURNS = 8
FEW_ROWS = 2
WORTH_BATCHING = 0.5  # of a loop's time
NOTABLE = 0.05  # of the step. Less may be the samples' own error, or the freeing of a large tensor
CROWDED = 0.15  # of the step, spent waiting for a core
WITH_BLAS = ("numpy", "scipy", "sklearn")
OFTEN = 0.1  # of a run's time on checkpoints


def _python(evidence: Evidence, test: Callable[[Site], object]) -> dict[Site, float]:
    unexplained = ((site, time_s) for site, time_s in evidence.python.items() if site not in evidence.explained_sites)
    return {site: time_s for site, time_s in unexplained if test(site)}


def _with_ops(evidence: Evidence, test: Callable[[Site], object], phase: StepPhase) -> dict[Site, float]:
    """With the ops that those sites issue on a CPU, if they are in `phase` and no gradient flows through them."""
    times_s = defaultdict(float, _python(evidence, test))
    trained = {item.call.site for item in evidence.calls if item.call.phase == "backward"}
    for item in () if evidence.times_kernels else evidence.calls:
        site = item.call.site
        if site and site.phase == phase and item.call.name != BETWEEN_OPS and site not in trained and test(site):
            times_s[site] += item.time_s - item.overlapped_s
    return times_s


def by_line(times_s: Mapping[Site, float]) -> list[tuple[Site, float]]:
    """The longest first."""
    lines = grouped(times_s, lambda site: site.place).values()
    totals = ((max(sites, key=times_s.__getitem__), sum(map(times_s.__getitem__, sites))) for sites in lines)
    return sorted(totals, key=lambda pair: pair[1], reverse=True)


def _in_function(site: Site) -> str | None:
    return f"{site.place}, in {site.frames[-1].function}" if site.frames[-1].is_exact else site.place


def _where(times_s: Mapping[Site, float]) -> str:
    lines = by_line(times_s)
    named = [(site, time_s) for site, time_s in lines[:3] if site.frames and time_s > 0.1 * lines[0][1]]
    parts = [f"{units.seconds(time_s)} at {_in_function(site)}" for site, time_s in named]
    return ": " + "; ".join(parts) if parts else ""


def _cause(evidence: Evidence, times_s: Mapping[Site, float], title: str, verb: str, advice: str) -> Iterator[Cause]:
    if time_s := sum(times_s.values()):
        detail = f"{verb} {units.seconds(time_s)} {evidence.period}{_where(times_s)}."
        site = by_line(times_s)[0][0]
        yield Cause(title.format(evidence.share(time_s)), detail, advice, at_stake_s=time_s, site=site, python=times_s)


@kind("tokenising", chapter="latency")
def tokenising(evidence: Evidence) -> Iterator[Cause]:
    advice = (
        "Tokenise the dataset once, before the loop, or in the DataLoader's workers. Give a tokenizer whole batches."
    )
    times_s = _python(evidence, lambda site: site.task == "tokenising")
    return _cause(evidence, times_s, "Tokenising takes {} of the time", "Text becomes tokens for", advice)


@kind("data", chapter="latency")
def data(evidence: Evidence) -> Iterator[Cause]:
    times_s = _with_ops(evidence, lambda site: site.phase == "data", "data")
    workers = evidence.script and evidence.script.workers
    advice = (
        f"The DataLoader's {units.plural(workers, 'worker')} can't keep up. Make that line cheaper, preprocess ahead, "
        "or raise num_workers and set persistent_workers."
        if workers
        else "Load batches in a DataLoader with num_workers above 0, so that they are made while the model runs, or "
        "preprocess ahead."
    )
    if workers and times_s and (frames := by_line(times_s)[0][0].frames) and frames[-1].line == frames[-1].loop:
        advice = (
            "Little of it is your dataset's own code. If it goes on starting the workers for each epoch, set "
            "persistent_workers=True. If the batches are cheap, try num_workers=0; if not, raise it."
        )
    if evidence.is_trace:  # a trace doesn't say how many workers there are
        options = "persistent_workers" if evidence.on_cpu else "pin_memory and persistent_workers"
        advice = f"Raise the DataLoader's num_workers, set {options}, or preprocess ahead."
    verb = "The GPU waits for the next batch for" if evidence.times_kernels else "The next batch takes"
    return _cause(evidence, times_s, "Waiting for the data loader takes {} of the time", verb, advice)


@kind("logging", chapter="latency")
def logging(evidence: Evidence) -> Iterator[Cause]:
    advice = "Log every few hundred steps, and keep running totals as tensors in between."
    times_s = _with_ops(evidence, lambda site: site.task == "logging", "other")
    return _cause(evidence, times_s, "Logging takes {} of the time", "Printing and writing logs take", advice)


@kind("garbage-collection", chapter="latency")
def garbage_collection(evidence: Evidence) -> Iterator[Cause]:
    times_s = _python(evidence, lambda site: site.task == "garbage collection")
    advice = (
        "Drop the call of gc.collect(): tensors are freed without it."
        if any("gc.collect" in site.frames[-1].text for site in times_s if site.frames)
        else "Call gc.freeze() once the model and the data are loaded, or make fewer Python objects in a step."
    )
    return _cause(evidence, times_s, "Garbage collection takes {} of the time", "Python's collector runs for", advice)


@kind("checkpointing", chapter="latency")
def checkpointing(evidence: Evidence) -> Iterator[Cause]:
    advice = "Save less often, or write in the background with torch.distributed.checkpoint.async_save."
    times_s = _python(evidence, lambda site: site.task == "checkpointing")
    yield from _cause(evidence, times_s, "Saving checkpoints takes {} of the time", "Saving takes", advice)
    if (
        (script := evidence.script)
        and script.saves > 2
        and script.save_s > OFTEN * (script.save_s + script.run.steps_s)
    ):
        run = script.run
        share = units.percent(script.save_s / (script.save_s + run.steps_s))
        yield Cause(
            title=f"Saving checkpoints takes {share} of the loop",
            detail=f"{script.saves:,} of {units.plural(run.steps, 'step')} are followed by one, which takes "
            f"{units.seconds(script.save_s / script.saves)}. That is on top of the step.",
            advice=advice,
            at_stake_s=script.save_s / run.steps,
            site=script.save_site,
            outside="saves",
        )


def _loop_of(frames: Sequence[Frame], over_layers: bool) -> tuple[Frame, ...] | None:
    """The frames down to the innermost loop, or to the one around it if that one goes through a model's layers."""
    # Before Python 3.12, a comprehension has a frame of its own, on its caller's line.
    loops = [at for at, frame in enumerate(frames) if frame.loop and frame.function != "<listcomp>"][::-1]
    if over_layers and loops and frames[loops[0]].function == "forward":
        loops = loops[1:]
    return tuple(frames[: loops[0] + 1]) if loops else None


def _repeats(calls: Sequence[Scored]) -> dict[tuple[Frame, ...], int]:
    """Loops, by their frames, that issue the same op on the same module again and again."""
    forward = (item for item in calls if item.call.site and item.call.phase == "forward" and item.call.cost)
    counts: dict[tuple[Frame, ...], list[int]] = defaultdict(list)
    for (site, name), items in grouped(forward, lambda item: (item.call.site, item.call.name)).items():
        modules = Counter(item.call.module for item in items for _ in range(item.count))
        is_candidate = name != BETWEEN_OPS and site and site.phase != "data"
        if is_candidate and site and (loop := _loop_of(site.frames, len(modules) > 1)):
            counts[loop] += [count for count in modules.values() if count > 1]
    # A line may issue the same op twice.
    return {loop: min(each) for loop, each in counts.items() if each and min(each) >= MANY_TURNS}


def _is_within(site: Site | None, loop: Sequence[Frame]) -> bool:
    if not site or len(site.frames) < len(loop) or site.frames[: len(loop) - 1] != tuple(loop[:-1]):
        return False
    frame = site.frames[len(loop) - 1]
    return (frame.file, frame.loop) == (loop[-1].file, loop[-1].loop)


def _is_small(item: Scored) -> bool:
    sizes = item.call.cost.contractions if item.call.cost else ()
    return item.time_s < LONG_GAP_S / 4 * item.count or any(
        getattr(size, "m", 0) in range(1, FEW_ROWS + 1) for size in sizes
    )


def _one_at_a_time(evidence: Evidence) -> dict[tuple[Frame, ...], int]:
    """Where the step itself is a turn of such a loop, as in inference on one sample after another."""
    if not (script := evidence.script) or script.run.kind != "module" or script.samples != 1:
        return {}
    frames = main_site(item for item in evidence.calls if item.call.module is not None).frames
    outside = [*takewhile(lambda frame: frame.function != "forward", frames)]
    return {loop: script.run.steps} if script.run.steps >= MANY_TURNS and (loop := _loop_of(outside, False)) else {}


@kind("python-loop", chapter="threads")
def python_loop(evidence: Evidence) -> Iterator[Cause]:
    if evidence.is_trace:  # a trace holds many steps, and the loop over those repeats every op
        return
    repeats = _repeats(evidence.calls)
    loops = grouped(
        (repeats or _one_at_a_time(evidence)).items(), lambda pair: (*pair[0][:-1], pair[0][-1].file, pair[0][-1].loop)
    )
    for alike in loops.values():
        loop, turns = min(alike, key=lambda pair: pair[1])
        items = [i for i in evidence.calls if i.call.name != BETWEEN_OPS and _is_within(i.call.site, loop)]
        items = [item for item in items if item.call.site not in evidence.explained_sites]
        python = _python(evidence, lambda site: site.phase != "data" and _is_within(site, loop))  # noqa: B023
        time_s = sum(item.time_s for item in items) + sum(python.values())
        batched_s = max(time_s / turns, sum(item.floor.compute_s * item.count for item in items if item.floor))
        forward = [item for item in items if item.call.phase == "forward"]
        is_small = sum(item.time_s for item in forward if _is_small(item)) > sum(item.time_s for item in forward) / 2
        if is_small and batched_s < (1 - WORTH_BATCHING) * time_s:
            inside = Counter[Frame]()
            for item in items:
                inside[item.call.site.frames[len(loop) - 1]] += item.time_s  # type: ignore[assignment, union-attr]
            yield Cause(
                title=f"A Python loop runs the same small ops {turns:,} times a step"
                if repeats
                else "A Python loop gives the model one sample at a time",
                detail=f"The loop at {loop[-1].file}:{loop[-1].loop} issues {units.plural(len(items), 'op')}, which "
                f"take {units.seconds(time_s)} with the Python between them.",
                advice="If its turns are samples, stack them and run each op once on the whole batch, or use "
                "torch.vmap. If each turn needs the last, compile the loop's body.",
                rows=evidence.rows_of(items),
                at_stake_s=time_s - batched_s,
                site=Site((*loop[:-1], inside.most_common(1)[0][0])),
                python=python,
            )


def _is_not_dispatch(site: Site) -> bool:
    """A library's Python within a model only leads from one op to the next."""
    return site.task == "python" or (site.task == "library" and site.phase != "forward")


@kind("thread-pools", chapter="latency")
def thread_pools(evidence: Evidence) -> Iterator[Cause]:
    """OpenBLAS's threads spin for a tenth of a second after a call, on the cores that torch's next ops need."""
    usage, system = evidence.usage, evidence.hardware and evidence.hardware.system
    if not (usage and system and evidence.on_cpu and usage.working > system.usable_cores >= usage.threads > 1):
        return
    callers = _python(evidence, lambda site: site.library in WITH_BLAS and site.frames)
    site, python_s = next(iter(by_line(callers)), (Site(), 0.0))
    rows = evidence.select(lambda row: row.op != BETWEEN_OPS and row.floor_s is not None)
    if python_s < LONG_GAP_S or (slowed_s := min(usage.waited_s, rows.recoverable_s)) < CROWDED * evidence.wall_s:
        return
    yield Cause(
        title=f"Python in {site.library} at {site.place} starts threads that crowd out torch's",
        detail=f"The line takes {units.seconds(python_s)}. With its pool, {usage.working} threads work on "
        f"{units.plural(system.usable_cores, 'core')} and wait {units.seconds(usage.waited_s)} a step for one, and "
        f"torch's ops take {rows.against_floor}.",
        advice="Do it with torch's own ops, or less often. Otherwise give it one thread, with OPENBLAS_NUM_THREADS=1 "
        "or threadpoolctl.",
        rows=rows,
        at_stake_s=python_s + slowed_s,
        site=site,
        python=[each for each in callers if each.place == site.place],
    )


@kind("slow-python", chapter="threads")
def slow_python(evidence: Evidence) -> Iterator[Cause]:
    unexplained = _python(evidence, _is_not_dispatch)
    for site, time_s in by_line(unexplained)[:MAX_OF_A_KIND]:
        if time_s > max(LONG_GAP_S, NOTABLE * evidence.wall_s) and site.frames:
            whose = f"Python in {site.library}" if site.library else "Python"
            where = "on this line of" if site.frames[-1].is_exact else "in"
            yield Cause(
                title=f"{whose} takes {evidence.share(time_s)} of the time at {site.place}",
                detail=f"No op is running for {units.seconds(time_s)} {where} {site.frames[-1].function}.",
                advice="Move it out of the step, do it less often, or do it on whole tensors.",
                at_stake_s=time_s,
                site=site,
                python={each: each_s for each, each_s in unexplained.items() if each.place == site.place},
            )
