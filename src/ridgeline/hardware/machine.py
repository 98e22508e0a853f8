"""This machine's ceilings: measured once, then cached."""

from collections.abc import Callable
from functools import partial

import msgspec

from ridgeline import native, store, sysinfo, units
from ridgeline.errors import warn
from ridgeline.hardware import interference
from ridgeline.hardware.ceilings import cpu_hardware
from ridgeline.hardware.survey import ONEDNN, Survey, best_points, highest, sweep_sizes
from ridgeline.progress import stage
from ridgeline.records import Hardware, SweepPoint

PROBES_VERSION = 2  # raise it when a change to the probes makes cached readings incomparable
PROBE_BUDGET_S = 3.0
MATMUL_BUDGET_S = 0.75
FUNCTION_BUDGET_S = 0.3
BUSY = (
    "Other programs were using the cores while the ceilings were measured, so they may be too low. "
    "They are measured again once the machine is idle."
)
CRAMPED = (
    "The GPU's memory was nearly full while the ceilings were measured, so they may be too low. "
    "They are measured again once there is room."
)


def measure_cpu(threads: int, *, refresh: bool = False) -> Hardware:
    system = sysinfo.describe()
    threads = min(threads, system.logical_cpus)  # more threads than CPUs raise no ceiling
    try:
        compiler = native.compiler_name()
    except native.BuildError as error:
        compiler = str(error)
    key = (system.cpu, system.instruction_sets, system.usable_cores, system.caches, compiler, threads)
    survey = cached_survey("cpu", key, threads, partial(_survey_cpu, system, threads), refresh=refresh)
    return with_caveats(cpu_hardware(survey, system, threads), survey)


def cached_survey(
    kind: str,
    key: object,
    threads: int,
    measure: Callable[[], Survey],
    *,
    refresh: bool,
    has_room: Callable[[], bool] = lambda: True,
) -> Survey:
    folder = store.cache_dir("machine")
    torch_version = sysinfo.describe().versions.get("torch")
    path = folder / f"{kind}-{store.digest(PROBES_VERSION, torch_version, key)}.json"
    with store.lock(folder):  # two runs that probed at once would each get half the machine
        cached = store.read_cached(path, Survey)
        if cached and ("fp32" not in cached.matmul_flops or (cached.cramped and has_room())):
            cached = None
        if cached and not refresh and (not cached.busy or interference.busy_now(threads)):
            return cached
        cramped = not has_room()
        if cached and cramped and not cached.cramped:
            warn("The GPU's memory is nearly full, so the cached ceilings were kept.")
            return cached
        watch = interference.Watch()
        survey = measure()
        survey = msgspec.structs.replace(survey, busy=watch.busy(threads), cramped=cramped)
        if cached and survey.busy and not cached.busy:
            warn("The machine is busy, so the cached ceilings were kept wherever they are higher.")
        if cached and (survey.busy or cached.busy):
            survey = survey.best_of(cached)
        store.write_cached(path, survey)
    return survey


def with_caveats(hardware: Hardware, survey: Survey) -> Hardware:
    notes = [note for note in (survey.caveat, survey.busy and BUSY, survey.cramped and CRAMPED) if note]
    for note in notes:
        warn(note)
    return msgspec.structs.replace(hardware, notes=notes)


def _survey_cpu(system: sysinfo.System, threads: int) -> Survey:
    stage(f"Measuring this CPU on {units.plural(threads, 'thread')} (cached afterwards)")
    from ridgeline.hardware import library, probes  # these import torch and NumPy; a cache hit needs neither

    fma_flops, caveat = None, None
    points: list[SweepPoint] = []
    functions: dict[str, float] = {}
    try:
        built = probes.load(system)
        method = f"C probes built by {native.compiler_name()}"
        team = threads if all(each.threaded for each in built) else 1
        fma_flops, points = probes.measure(built, system, team, PROBE_BUDGET_S)
        functions = probes.function_rates(system, team, FUNCTION_BUDGET_S)
        if team < threads:
            method += " on one thread, and torch"
            caveat = (
                "The C compiler has no OpenMP, so our probes ran on one thread and the ceilings for more "
                "were measured through torch. They may be too low. Install gcc or clang with OpenMP."
            )
    except native.BuildError as error:
        method = "torch ops (library-measured)"
        caveat = (
            f"The ceilings were measured through torch's library ops, because {error}. They are lower than "
            "the hardware's, so ops look closer to their floors. Install gcc or clang, or set CC."
        )
    with library.using_threads(threads):
        if caveat:
            sizes = sweep_sizes(system, threads)
            points = best_points([*points, *library.sweep(sizes, threads, "cpu", budget_s=PROBE_BUDGET_S / 2)])
        rates = library.matmul_rates(("fp32", ONEDNN, "bf16", "fp16", "int8"), "cpu", budget_s=MATMUL_BUDGET_S)
        # torch's own can be several times slower than a compiled kernel's, so alone they are no ceiling.
        functions = (
            {} if caveat else highest(functions, library.function_rates(threads, budget_s=FUNCTION_BUDGET_S / 4))
        )
    return Survey(fma_flops, rates, points, method, caveat, function_rates=functions)
