"""Measured engines in the terminal, and the cells that their page shares."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from ridgeline import units
from ridgeline.records.llm import STAGES, LlmReport, Stage, Trial
from ridgeline.report import terminal, text
from ridgeline.report.forecast_text import CurvePoint, Line
from ridgeline.report.text import plain

BEATS_BOUND = 1.1
METHOD = (
    "Rates are tokens a second, for the whole batch. The bound is the least time of an ideal engine's kernels: about "
    "the bandwidth over the bytes a token in decode, and the peak over the FLOPs in prefill."
)


def title(report: LlmReport) -> str:
    return plain(report.name)


def subtitle(report: LlmReport) -> str:
    return plain(f"{report.engine} · {report.hardware.title}")


def sweeps_batch(report: LlmReport) -> bool:
    return report.engine.startswith("transformers")


def heading(report: LlmReport, stage: Stage) -> str:
    return (
        f"Prefill of {report.prompt:,} (pp{report.prompt})"
        if stage == "prefill"
        else f"Decode of {report.tokens:,} (tg{report.tokens})"
    )


def headers(stage: Stage) -> list[str]:
    return ["measured", "spread", "bound", "of it", "forecast", "latency", *["bytes"] * (stage == "decode")]


def label(report: LlmReport, trial: Trial) -> str:
    where = f"batch {trial.batch}" if sweeps_batch(report) else trial.threads and units.plural(trial.threads, "thread")
    return plain(f"{trial.variant}, {where}" if where else trial.variant)


def lines(report: LlmReport, stage: Stage) -> list[Line]:
    def cells(trial: Trial) -> list[str]:
        pace = trial.pace(stage)
        return [
            units.token_rate(pace.tokens_per_s),
            "" if pace.spread is None else units.percent(pace.spread),
            units.token_rate(pace.bound_tokens_per_s),
            units.percent(pace.bound_share),
            units.token_rate(pace.forecast_tokens_per_s),
            units.seconds(pace.time_s),
            *[units.size(trial.bytes_per_token)] * (stage == "decode"),
        ]

    return [(label(report, trial), cells(trial)) for trial in report.trials]


def verdict(report: LlmReport) -> str:
    best = max(report.trials, key=lambda trial: trial.decode.tokens_per_s)
    return (
        f"The fastest decode is {label(report, best)}: {units.token_rate(best.decode.tokens_per_s)} tokens/s, "
        f"{units.percent(best.decode.bound_share)} of its {best.decode.bound_by} bound."
    )


def conclusions(report: LlmReport) -> list[str]:
    found = []
    for stage in STAGES:
        alike: dict[str, list[str]] = {}
        for knee in (each for each in report.knees if each.stage == stage):
            threads = units.plural(knee.threads, "thread")
            words = f"gains little beyond {threads}" if knee.reached else f"still gains at {threads}, the most tried"
            alike.setdefault(words, []).append(plain(knee.variant))
        found += [
            f"{stage.capitalize()} {words}{f' ({units.listing(names)})' * (len(alike) > 1)}."
            for words, names in alike.items()
        ]
    if bits := report.eight_bit:
        found.append(
            f"8-bit weights take {units.size(bits.bytes_after)} in place of {units.size(bits.bytes_before)} "
            f"({units.change(bits.bytes_after / bits.bytes_before - 1)}). Perplexity goes from "
            f"{bits.perplexity_before:.5g} to {bits.perplexity_after:.5g} "
            f"({units.change(bits.perplexity_after / bits.perplexity_before - 1)}), over {bits.tokens:,} tokens."
        )
    return found


def notes(report: LlmReport) -> list[str]:
    beaten = any(trial.pace(stage).bound_share > BEATS_BOUND for trial in report.trials for stage in STAGES)
    above = "A result beats its bound, so the ceilings may be too low. Run: ridgeline machine --refresh"
    return [*report.notes, *report.hardware.notes, *[above] * beaten]


def method(report: LlmReport) -> str:
    return f"{METHOD} Ceilings: {text.ceilings(report.hardware)}."


def curves(report: LlmReport) -> Iterator[CurvePoint]:
    for trial in report.trials:
        pace = trial.decode
        rates = {
            "measured": pace.tokens_per_s,
            "forecast": pace.forecast_tokens_per_s,
            "bound": pace.bound_tokens_per_s,
        }
        for style, rate in rates.items():
            yield CurvePoint(plain(trial.variant), style, trial.batch, trial.batch / rate, rate, trial.threads)


def _parts(report: LlmReport) -> Iterator[RenderableType]:
    yield Text.assemble((title(report), "bold"), "  ", (subtitle(report), "dim"))
    yield Text(verdict(report), "bold")
    yield from map(Text, conclusions(report))
    for stage in STAGES:
        yield terminal.heading(heading(report, stage))
        yield terminal.side_by_side("", headers(stage), lines(report, stage))
    yield Text("\n" + method(report), "dim")
    yield from map(terminal.note, notes(report))


def render(report: LlmReport) -> RenderableType:
    return Group(*_parts(report))
