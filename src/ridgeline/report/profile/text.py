"""A profile in words, for both the terminal and the page."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from ridgeline import units
from ridgeline.grouping import grouped
from ridgeline.records import COLLECTIVE, Finding, Profile, Row
from ridgeline.records.script import Ending, ScriptRun
from ridgeline.report.text import plain, settings

UNTRIED = (
    "None of this advice was tried here; ridgeline tune tries fixes. Times at stake are estimates, and can overlap."
)
INFERRED = "~"
ENDINGS: dict[Ending, str] = {
    "running": "is still running",
    "finished": "finished",
    "stopped": "was stopped",
    "interrupted": "was interrupted",
    "failed": "failed",
    "out of memory": "ran out of memory",
    "killed": "was killed",
}


class Share(NamedTuple):
    name: str
    amount: float
    share: float


def shares(amounts: Mapping[str, float]) -> list[Share]:
    """The parts that are there, in their given order."""
    total = sum(amounts.values())
    return [Share(name, amount, amount / total) for name, amount in amounts.items() if amount > 0]


def subtitle(profile: Profile) -> str:
    return settings(profile.settings, profile.hardware.title if profile.hardware else None)


def timing_basis(profile: Profile) -> str:
    if profile.is_trace:
        return "measured under the profiler"
    count, spread = len(profile.samples.times_s), profile.samples.spread
    if count < 2:
        return "measured once"
    basis = f"mean of {count:,} steps" if profile.run else f"median of {count} calls"
    return f"measured, {basis}" + (f", spread {units.percent(spread)}" if spread else "")


def is_one_step(profile: Profile) -> bool:
    return profile.run is not None and profile.run.kind == "script"


def what_a_step_is(run: ScriptRun) -> str:
    if run.kind == "script":
        return "No loop was found, so the whole script is one step."
    if run.kind == "decode":
        return "A step is one decode step of generate(), which makes one token for each sequence."
    return f"Each step is marked by {run.step}."


def rates(profile: Profile) -> list[tuple[str, str]]:
    """Steps, samples and tokens a second, as far as they are known."""
    if not (speed := profile.throughput) or is_one_step(profile):
        return []
    counted = {"steps": speed.steps_per_s, "samples": speed.samples_per_s, "tokens": speed.tokens_per_s}
    return [(name, units.token_rate(rate)) for name, rate in counted.items() if rate]


def mfu(profile: Profile) -> str | None:
    """With a decimal where it is small, as it is in decode."""
    if not (share := profile.throughput and profile.throughput.mfu):
        return None
    return "<0.1%" if share < 0.001 else f"{share:.1%}" if share < 0.1 else units.percent(share)


def phase_shares(profile: Profile) -> list[Share]:
    return shares({str(phase): time_s for phase, time_s in (profile.phases or {}).items()})


def run_shares(run: ScriptRun) -> list[Share]:
    steps = {"decode": "decode", "script": "the script"}.get(run.kind, "steps")
    return shares(
        {
            "start-up": run.start_up_s,
            steps: run.steps_s,
            "prefill": run.prefill_s,
            "evaluation": run.evaluation_s,
            "checkpoints": run.checkpoint_s,
            "compilation": run.compile_s,
            "profiling": run.profiling_s,
            "other": run.other_s,
        }
    )


def ending(run: ScriptRun) -> str:
    steps = units.plural(run.steps, "decode step" if run.kind == "decode" else "step")
    after = units.seconds(run.wall_s) + (
        "" if run.kind == "script" else f" and {'at least ' * (not run.is_counted)}{steps}"
    )
    return f"The script {ENDINGS[run.ending]} after {after}."


def run_summary(run: ScriptRun) -> str:
    """How the script ended and where its time went."""
    largest = sorted(run_shares(run), key=lambda part: part.share, reverse=True)
    named = [f"{part.name} {units.percent(part.share)}" for part in largest if part.share >= 0.005]
    return ending(run) + (f" Its time: {', '.join(named)}." if len(named) > 1 else "")


def generation(profile: Profile) -> str:
    """How generate() divides between the prompt's pass and the tokens after it."""
    said = []
    if (run := profile.run) and run.prefill_s:
        share = run.prefill_s / (run.prefill_s + run.steps_s)
        said.append(
            f"Prefill took {units.percent(share)} of the time in generate(), and decode {units.percent(1 - share)}."
        )
    if profile.prefill and profile.wall_s:
        steps = f"{profile.prefill.wall_s / profile.wall_s:,.1f}"
        said.append(f"One prefill takes {units.seconds(profile.prefill.wall_s)}, as long as {steps} decode steps.")
    return " ".join(said)


def caveats(profile: Profile) -> list[str]:
    """The notes that qualify the headline."""
    return [note for note in notes(profile) if note not in profile.hints]


def notes(profile: Profile) -> list[str]:
    own = [f"Prefill: {note}" for note in profile.prefill.notes if note not in profile.notes] if profile.prefill else []
    return [*profile.notes, *own]


def place(file: str | None, line: int | None) -> str:
    return plain(f"{file}:{line}" if file and line else file or "")


def code(profile: Profile, file: str | None, line: int | None) -> str:
    """The user's line without its indent, or nothing if the profile doesn't hold it. A trace's may be a function."""
    whole = [e.function for e in profile.lines or () if not e.is_exact and (e.file, e.line) == (file, line)]
    if whole:
        return plain(f"# anywhere in {units.listing(whole, 'or')}")
    return plain(profile.sources.get(file or "", {}).get(line or 0, "").strip())


def is_about_memory(finding: Finding) -> bool:
    """It may not know how much, and then it has neither figure."""
    return finding.at_stake_bytes is not None or not finding.at_stake_s


def stake(finding: Finding) -> str:
    if is_about_memory(finding):
        return units.size(finding.at_stake_bytes or None)
    return units.seconds(finding.at_stake_s)


def cores(profile: Profile) -> str | None:
    if profile.cores_busy is None:
        return None
    threads = profile.hardware and profile.hardware.threads
    return f"{profile.cores_busy:.1f}" + (f" of {threads}" if threads else "")


def bound_label(row: Row) -> str:
    if row.bound == "memory" and row.level:
        return f"memory {row.level}"
    return row.bound or ((row.level or "network") if row.family == COLLECTIVE else units.UNKNOWN)


def speed(row: Row) -> tuple[float | None, str]:
    """The row's speed, in the unit of whatever bounds it."""
    if not row.time_s or row.bound == "overhead" or not row.bytes:
        return None, ""
    amount, shown = (
        (row.flops, units.flop_rate) if row.flops and row.bound != "memory" else (row.bytes, units.byte_rate)
    )
    return amount / row.time_s, shown(amount / row.time_s)


def budget_shares(profile: Profile) -> list[Share]:
    names = "floor", "to win back", "no floor", "exposed communication", "idle"
    return shares(dict(zip(names, profile.budget, strict=True)))


def sums(profile: Profile) -> str:
    """What a trace's figures add up, where that is more than the headline's step. It follows "totals"."""
    devices, whole = len(profile.timelines), abs(profile.budget.wall_s / (profile.wall_s or 1) - 1) > 0.01
    if not profile.is_trace or not (whole or devices > 1):
        return ""
    noun = "ranks" if len({each.rank for each in profile.timelines}) == devices else "GPUs"
    return f"over all {units.seconds(profile.wall_s)} traced" + f" and {devices} {noun}" * (devices > 1)


def scope(profile: Profile) -> str:
    """How a trace's headline relates to the whole of it."""
    if not (over := sums(profile)):
        return ""
    devices, said = len(profile.timelines), []
    steps = [len(each.steps or ()) for each in profile.timelines] if profile.steps else []
    counted = [f"{max(steps, default=0):,} steps"] * (max(steps, default=0) > 1) + [f"{devices} devices"] * (
        devices > 1
    )
    said += [f"That is the mean of {' on '.join(counted)}."] * bool(counted)
    mean_s = sum(each.total.wall_s for each in profile.timelines) / devices
    if steps and (outside_s := mean_s - profile.budget.wall_s * sum(steps) / devices) > 0.01 * mean_s:
        said.append(f"{units.seconds(outside_s)} of the trace lies outside its steps.")
    return " ".join([*said, f"Findings, rows and work are totals {over}."])


def stake_share(profile: Profile, finding: Finding) -> str:
    """Of the same span as its time, so that a total can be set against a step."""
    if is_about_memory(finding) or not sums(profile):
        return ""
    return units.percent(finding.at_stake_s / sum(each.total.wall_s for each in profile.timelines))


def by_role(profile: Profile) -> str:
    """What the time with no floor goes on."""
    unknown = grouped((row for row in profile.rows if row.is_uncosted), lambda row: row.role or "others")
    times_s = Counter({role: sum(row.time_s for row in rows) for role, rows in unknown.items()})
    if set(times_s) <= {"others"} or times_s.total() < 0.01 * sum(row.time_s for row in profile.rows):
        return ""
    parts = [
        f"{role} {units.seconds(time_s)}" for role, time_s in times_s.most_common() if time_s > 0.01 * times_s.total()
    ]
    return f"With no floor, by the kernels' names: {', '.join(parts)}."


def floor(row: Row) -> str:
    """An inferred one is marked."""
    return f"{INFERRED * bool(row.inferred and row.floor_s is not None)}{units.seconds(row.floor_s)}"
