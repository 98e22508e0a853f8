"""`ridgeline.profile` and `ridgeline.record`: run the code here, and set it against this machine."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from msgspec.structs import replace

from ridgeline import timing, units
from ridgeline.capture import census, cupti, threads
from ridgeline.capture.events import in_bulk
from ridgeline.capture.internals.observers import LayerByLayer
from ridgeline.capture.profiler import Capture
from ridgeline.capture.retiming import retime
from ridgeline.capture.runner import Runner, calls_of, drain
from ridgeline.cost.calls import Call
from ridgeline.cost.peak_memory import held_elsewhere_bytes, memory_note
from ridgeline.cost.rows import LayerKey, layer_key
from ridgeline.errors import InputError
from ridgeline.hardware import choice, interference, local
from ridgeline.hardware.gauges import Gauges
from ridgeline.progress import stage
from ridgeline.records import BETWEEN_OPS, Hardware, Op, Profile, Samples
from ridgeline.records.notes import Noise
from ridgeline.records.samples import NOISY_SPREAD
from ridgeline.roofline import device as on_device
from ridgeline.roofline.assemble import assemble
from ridgeline.roofline.attribution import TimedStep, attribute
from ridgeline.roofline.excerpts import with_sources
from ridgeline.roofline.following import Follower
from ridgeline.roofline.memory.live import TO_SHOW_GROWTH, LiveMemory
from ridgeline.roofline.profiled import ProfiledSteps, on_host
from ridgeline.roofline.sampling import Sampler
from ridgeline.roofline.usage import Meter
from ridgeline.workloads.memory import release_freed_heap

MIN_ROUNDS, MAX_ROUNDS = 3, 7
BUDGET_S = 8.0
EVENT_BUDGET = 300_000  # in all rounds
EVENT_S = 60e-6  # to read one back in detail
BLOCK_S = 0.1  # of each kind of call in a round
PEAK_CALLS = 8  # in a row, to meet the step in every few that allocates more
LOST = "The profiler recorded no kernel for {}. Their work is left out, and their time counts as between ops."
ATTACHED = (
    "The profiler stays attached to this GPU and slows its launches, so the time between ops is too high. "
    "It is detached from CUDA 12.6 on, unless TEARDOWN_CUPTI is 0."
)
SCALED = (
    "The profiled calls took {:.2f}x the plain ones. The rows are scaled to the plain time, so trust their order more "
    "than their values."
)
BY_LAYER = (
    "The accelerated model was timed layer by layer, which shows its ops. Left to replay its plans, the step takes {}. "
    "ridgeline.coverage describes those."
)
THREADED = "The step runs ops on several threads. Those that run at once share that time equally."
OTHER_GPUS = (
    "The step also runs kernels on {}. They are in the rows and totals, but the floors are those of one GPU, so rows "
    "that run on several at once can beat them."
)


@dataclass
class _Measurement:
    devices: list[str]  # the busiest first
    hardware: Hardware
    all_threads: bool
    memory: LiveMemory  # of the step's own thread and autograd's
    samples: Samples = field(default_factory=lambda: Samples([]))
    meter: Meter = field(default_factory=Meter)
    notes: list[str] = field(default_factory=list)
    observed: dict[str, Any] = field(default_factory=dict)  # fields of the Profile
    elsewhere_bytes: int | None = 0
    follower: Follower | None = None

    @property
    def on_gpu(self) -> bool:
        return self.devices[0].startswith("cuda")


class _Outline(NamedTuple):
    """What is compared between two captures of a step."""

    keys: list[LayerKey]
    ops_elsewhere: int  # on other threads than the step's and autograd's

    @staticmethod
    def of(calls: Sequence[Call]) -> "_Outline":
        elsewhere = [call for call in calls if call.thread and call.name != BETWEEN_OPS]
        autograds = {call.thread for call in elsewhere} - {c.thread for c in elsewhere if c.phase != "backward"}
        return _Outline(list(map(layer_key, calls)), sum(call.thread not in autograds for call in elsewhere))


def profile(fn: timing.Step, *, name: str | None = None, hardware: choice.Choice | None = None) -> Profile:
    """Warms `fn` up, times it, and sets each of its ops against this machine's ceilings.

    `fn` takes no arguments and is called many times. `name` is the report's title. `hardware` puts another
    device's roofs, by catalogue name or file, in place of this machine's.
    """
    return profile_with(fn, name, hardware, settings={}, notes=[])


def profile_with(
    fn: timing.Step, name: str | None, hardware: choice.Choice | None, settings: dict[str, str | int], notes: list[str]
) -> Profile:
    """`settings` and `notes` are those of whoever built the workload."""
    with LayerByLayer() as twins:
        found = _profile(fn, name, hardware, settings, notes)
    if not twins.was_needed:
        return found
    timing.warm_up(fn)
    whole_s = timing.interleave({"": fn}, rounds=MIN_ROUNDS)[""].median_s
    return replace(found, notes=[*found.notes, BY_LAYER.format(units.seconds(whole_s))])


def _profile(
    fn: timing.Step, name: str | None, hardware: choice.Choice | None, settings: dict[str, str | int], notes: list[str]
) -> Profile:
    roofs = choice.elsewhere(hardware)
    runner = Runner(fn)
    stage("Warming up")
    runner.step()
    follower = Follower()
    devices, memory, early = _first_look(runner, follower)
    release_freed_heap()
    ceilings = roofs or local.measure(devices[0], torch.get_num_threads())
    run = _Measurement(
        devices, ceilings, all_threads=False, memory=memory, notes=[*notes], observed={"settings": settings}
    )
    run.follower = follower
    if roofs:
        run.notes.append(f"The times are this machine's, but the floors are those of {roofs.name}.")

    stage("Recording shapes")
    steps, varies = _reference(runner, run, early)
    release_freed_heap()
    _alternate(runner, run, steps, Gauges(None if roofs else run.hardware))
    stage("Costing the ops")
    follower.sample(runner.step)
    _look_for_a_higher_peak(runner, run, steps, BUDGET_S if varies or steps.unlike else BUDGET_S / 8)
    run.notes += _lost(steps.lost_kernels or 0) + sorted(runner.unseen)
    if varies or steps.unlike:
        run.notes.append("The ops or their shapes differ from call to call. The rows describe one such call.")
    if run.on_gpu and torch.version.cuda and not cupti.detaches():
        run.notes.append(ATTACHED)
    if devices == ["mps"]:
        run.notes.append("MPS reports no kernel times, so the rows are estimated from the host's clock.")
    default = getattr(fn, "__name__", type(fn).__name__)
    if runner.modules and default in ("<lambda>", "partial"):
        default = type(runner.modules[0]).__name__
    return _finish(name or default.strip("<>"), run, steps, steps.timed(run.samples.median_s))


def _first_look(runner: Runner, follower: Follower) -> tuple[list[str], LiveMemory, _Outline]:
    """At every thread and line by line, to learn where the step runs."""
    capture = runner.capture(detailed=True, all_threads=True, tracer=follower.tracer)
    follower.locate(step := capture.steps()[0])
    follower.learn(step, calls := calls_of(capture, step))
    if capture.devices == ["mps"]:
        runner.wait_after_each_op("mps", calls)
    return capture.devices, LiveMemory(capture.devices[0], capture.named_modules()), _Outline.of(calls)


def _detailed(runner: Runner, run: _Measurement, *, all_threads: bool) -> tuple[Op, list[Call]]:
    capture = runner.capture(detailed=True, all_threads=all_threads)
    step = capture.steps()[0]
    calls = calls_of(capture, step)
    _note_memory(run, capture, calls)
    return step, calls


def _note_memory(run: _Measurement, capture: Capture, calls: Sequence[Call]) -> None:
    if capture.all_threads:
        run.elsewhere_bytes = held_elsewhere_bytes(calls, capture.parameters())
    else:
        if run.follower:
            run.follower.place(calls)
        run.memory.add(calls)


def _look_for_a_higher_peak(runner: Runner, run: _Measurement, profiled: ProfiledSteps, budget_s: float) -> None:
    """As with gradient accumulation, or inputs of several lengths. If memory has changed, a few calls tell why."""
    each_s = run.samples.median_s + EVENT_S * sum(1 for _ in profiled.reference.walk())
    run.memory.begin()
    for _ in range(max(TO_SHOW_GROWTH if run.memory.may_grow else 0, min(PEAK_CALLS, int(budget_s / each_s)))):
        _detailed(runner, run, all_threads=False)


def _reference(runner: Runner, run: _Measurement, early: _Outline) -> tuple[ProfiledSteps, bool]:
    """Shapes are recorded once, and the timed runs record only names, provided that every call is alike.

    Also returns whether they differ. Only a step that needs it is captured on all threads, which costs its allocations.
    """
    run.memory.begin()
    reference, calls = _detailed(runner, run, all_threads=False)
    if (outline := _Outline.of(calls)).ops_elsewhere < early.ops_elsewhere:
        run.all_threads = True
        reference, calls = _detailed(runner, run, all_threads=True)
        outline = _Outline.of(calls)
    if run.all_threads or (outline.ops_elsewhere and not run.on_gpu):  # the threads' turns come in no fixed order
        varies, detailed = Counter(outline.keys) != Counter(early.keys), True
    else:
        alike = run.devices == ["mps"] or outline.keys == early.keys
        with in_bulk():
            varies = detailed = not (alike and retime(reference, runner.capture(detailed=False).steps()[0]))
    return ProfiledSteps(reference, calls, detailed, run.on_gpu), varies


def _lost(launches: int) -> list[str]:
    return [LOST.format(f"{launches:,} of its launches")] if launches else []


def _alternate(runner: Runner, run: _Measurement, profiled: ProfiledSteps, gauges: Gauges) -> None:
    """Plain and profiled calls take turns, so that both see the same drift in the machine's speed."""
    step_s = timing.warm_up(runner.step)
    events = sum(1 for _ in profiled.reference.walk())
    rounds = max(MIN_ROUNDS, min(MAX_ROUNDS, int(BUDGET_S / (4 * step_s)), EVENT_BUDGET // events))
    steps = max(1, min(3, int(2 * BLOCK_S / step_s), EVENT_BUDGET // (rounds * events)))
    watch, sampler = interference.Watch(), Sampler(runner.step, run.meter)
    # A light capture has no allocations to lose, and shows if only some calls use other threads.
    all_threads = run.all_threads or not (profiled.detailed or run.on_gpu)
    options: dict[str, Any] = {
        "detailed": profiled.detailed,
        "all_threads": all_threads,
        "lead_in": step_s < BLOCK_S / 10,
    }
    for done in range(rounds):
        stage(f"Timing, round {done + 1} of {rounds}")
        gauges.read()
        runner.step()  # untimed: it pays for the state in which the profiler and the gauges left the heap and caches
        # Rounds of one length would meet a step that differs every few calls always, or never.
        plain = sampler.block(budget_s=BLOCK_S, least=2 if step_s < BUDGET_S / 2 else 1, most=200 + done)
        profiled.add(runner.capture(steps=steps, **options), plain.median_s)
    gauges.read()
    stage("Timing calls in a row")
    sampler.run_on(gauges.read)
    run.samples = sampler.samples
    run.observed |= {"consecutive": sampler.consecutive, "gauges": gauges.readings}
    run.notes += map(Noise, gauges.caveats())
    if watch.busy(1 if run.on_gpu else torch.get_num_threads()):
        run.notes.append(Noise("Other programs were using the cores during this run, so its times may be too high."))


class Run:
    """What `ridgeline.record` yields."""

    _profile: Profile | None = None

    @property
    def profile(self) -> Profile:
        if self._profile is None:
            raise InputError("run.profile is ready only after the `with` block has ended without an error.")
        return self._profile


@contextmanager
def record(*, name: str = "recorded block") -> Iterator[Run]:
    """Profiles a block of code that must run only once. Afterwards, `run.profile` has the result."""
    # With one run, allocations are given up only where there are workers, as a pool's are, whose ops would be missed.
    workers = any(not thread.daemon for thread in threads.others())
    result, capture, meter = Run(), Capture(cuda=torch.cuda.is_available(), all_threads=workers), Meter()
    before = None if workers else census.take()
    drain()  # what is queued already isn't the block's
    with capture.running(), meter.running(), capture.step():
        start = timing.clock()
        yield result
        drain()
        wall_s = timing.clock() - start
    step = capture.steps()[0]
    calls = calls_of(capture, step)
    note = "Recorded once, with no warm-up: the times include first-call costs and the profiler's own."
    memory = LiveMemory(capture.devices[0], capture.named_modules(), before)
    ceilings = local.measure(capture.devices[0], torch.get_num_threads())
    run = _Measurement(capture.devices, ceilings, capture.all_threads, memory, Samples([wall_s]), meter)
    run.notes += [note, *_lost(capture.lost_kernels), *capture.unseen()]
    _note_memory(run, capture, calls)
    steps = ProfiledSteps(step, calls, True, run.on_gpu)
    result._profile = _finish(name, run, steps, steps.timed(wall_s) if run.on_gpu else [on_host(calls, None)])


def _finish(name: str, run: _Measurement, profiled: ProfiledSteps, steps: Sequence[TimedStep]) -> Profile:
    samples = run.samples
    scored, layer_samples, scale = attribute(steps, run.hardware, samples.median_s)
    if not 0.8 < scale < 1.25:
        run.notes.append(Noise(SCALED.format(1 / scale)))
    if (samples.spread or 0) > NOISY_SPREAD:
        run.notes.append(
            Noise(f"The timings are noisy: their middle half spans {units.percent(samples.spread)} of the median.")
        )
    if run.on_gpu:
        run.notes += on_device.caveats(profiled.gpu_calls()[-1], samples.median_s)
        run.observed["kernel_s"] = on_device.kernel_s(profiled.gpu_calls())
    if run.devices[1:]:
        run.notes.append(OTHER_GPUS.format(units.listing(run.devices[1:])))
    if run.all_threads:
        run.notes.append(THREADED)
    if run.memory.use.peak and run.elsewhere_bytes != 0:
        run.notes.append(memory_note(run.elsewhere_bytes))
    if run.elsewhere_bytes is not None:
        run.memory.use.add_unseen(run.elsewhere_bytes)
        memory = run.memory.evidence(run.follower.locator.paths if run.follower else {})
        if memory and (memory.peak.bytes or not run.on_gpu):  # a CUDA graph shows none
            run.observed["memory"] = memory
    usage = run.meter.usage(len(samples.times_s), torch.get_num_threads())
    if run.follower:
        run.follower.place([item.call for item in scored])
        run.observed["python"] = run.follower.python(scored, samples.median_s)
    found = assemble(name, scored, layer_samples, samples, run.hardware, usage=usage, notes=run.notes, **run.observed)
    return with_sources(found, run.follower.locator.paths) if run.follower else found
