"""Measured engines in the terminal, and the cells that their page shares."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from ridgeline import units
from ridgeline.records.llm import STAGES, LlmReport, Stage, Trial
from ridgeline.records.samples import NOISY_SPREAD
from ridgeline.report import terminal
from ridgeline.report.forecast.text import CurvePoint, Line
from ridgeline.report.text import ceilings, plain

BEATS_BOUND = 1.1
HEADERS = ("measured", "predicted", "bound", "of it", "spread", "latency")
METHOD = (
    "Rates are tokens a second, for the whole batch. The spread and the latency are measured too. The bound is "
    "calculated for an ideal engine: about the bandwidth over the bytes a token in decode, and the peak over the FLOPs "
    "in prefill. The predicted rate is Ridgeline's forecast, which doesn't see these timings."
)


def subtitle(report: LlmReport) -> str:
    return plain(f"{report.engine} · {report.hardware.title}")


def chart_heading(report: LlmReport) -> str:
    grows = len({trial.batch for trial in report.trials}) > 1
    return "Decode as the batch grows" if grows else "Decode against its forecast and its bound"


def heading(report: LlmReport, stage: Stage) -> str:
    count, short = (report.prompt, "pp") if stage == "prefill" else (report.tokens, "tg")
    return f"{stage.capitalize()} of {units.plural(count, 'token')} ({short}{count}), in tokens/s"


def label(report: LlmReport, trial: Trial) -> str:
    threads = trial.threads and units.plural(trial.threads, "thread")
    where = f"batch {trial.batch}" if report.engine.startswith("transformers") else threads
    return plain(f"{trial.variant}, {where}" if where else trial.variant)


def lines(report: LlmReport, stage: Stage) -> list[Line]:
    def cells(trial: Trial) -> list[str]:
        pace = trial.pace(stage)
        return [
            units.token_rate(pace.tokens_per_s),
            units.token_rate(pace.forecast_tokens_per_s) if pace.forecast_tokens_per_s else "unknown",
            units.token_rate(pace.bound_tokens_per_s) if pace.bound_tokens_per_s else "unknown",
            units.percent(pace.bound_share) if pace.bound_share else "",
            "" if pace.spread is None else units.percent(pace.spread),
            units.seconds(pace.time_s),
        ]

    return [(label(report, trial), cells(trial)) for trial in report.trials]


def verdict(report: LlmReport) -> str:
    best = max(report.trials, key=lambda trial: trial.decode.tokens_per_s)
    rate, share = units.token_rate(best.decode.tokens_per_s), best.decode.bound_share
    of_bound = f", {units.percent(share)} of its {best.decode.bound_by} bound" if share else ""
    return f"The fastest decode measured is {label(report, best)}: {rate} tokens/s{of_bound}."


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
    least = [trial for trial in report.trials if trial.batch == report.trials[0].batch]
    reads = [f"{units.size(each.bytes_per_token)} ({plain(each.variant)})" for each in least if each.bytes_per_token]
    if reads:
        found.append(f"A step of decode must read {units.listing(list(dict.fromkeys(reads)))}.")
    if bits := report.eight_bit:
        found.append(
            f"8-bit weights take {units.size(bits.bytes_after)} in place of {units.size(bits.bytes_before)} "
            f"({units.change(bits.bytes_after / bits.bytes_before - 1)})."
        )
        if (before := bits.perplexity_before) and (after := bits.perplexity_after):
            change = units.change(after / before - 1)
            found[-1] += f" Perplexity goes from {before:.5g} to {after:.5g} ({change}), over {bits.tokens:,} tokens."
    return found


def notes(report: LlmReport) -> list[str]:
    paces = [trial.pace(stage) for trial in report.trials for stage in STAGES]
    found = [*report.notes, *report.hardware.notes]
    if (spread := max(pace.spread or 0 for pace in paces)) > NOISY_SPREAD:
        found.append(f"Timings vary by up to {units.percent(spread)}. Close other programs, or raise --rounds.")
    if any((pace.bound_share or 0) > BEATS_BOUND for pace in paces):
        found.append("A result beats its bound, so the ceilings may be too low. Run: ridgeline machine --refresh")
    return found


def method(report: LlmReport) -> str:
    rate = report.hardware.read_bandwidth.get("DRAM")
    reading = f", or {units.byte_rate(rate)} when only reading, as for weights" if rate else ""
    return f"{METHOD} Ceilings: {ceilings(report.hardware)}{reading}."


def curves(report: LlmReport) -> Iterator[CurvePoint]:
    for trial in report.trials:
        pace = trial.decode
        for style, rate in ("measured", pace.tokens_per_s), ("predicted", pace.forecast_tokens_per_s):
            if rate:
                yield CurvePoint(plain(trial.variant), style, trial.batch, trial.batch / rate, rate)


def render(report: LlmReport) -> Iterator[RenderableType]:
    yield terminal.title(report.name, subtitle(report))
    yield Text(verdict(report), "bold")
    yield from map(Text, conclusions(report))
    for stage in STAGES:
        yield terminal.heading(heading(report, stage))
        yield terminal.SideBySide("", HEADERS, lines(report, stage))
    yield Text("\n" + method(report), "dim")
    yield from map(terminal.note, notes(report))
