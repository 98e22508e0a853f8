"""A forecast in the terminal, and the cells that its page shares."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from ridgeline import units
from ridgeline.records.prediction import USABLE_MEMORY, Forecast, PredictedRow, Prediction, Serving, ServingPoint
from ridgeline.report import terminal
from ridgeline.report.text import plain, settings

Line = tuple[str, list[str]]  # a label, and a cell for each device
NOTABLE_MEMORY = 0.005
SHOWN_BATCHES = (1, 4, 16, 64, 256, 1024)


class CurvePoint(NamedTuple):
    """For the plot of throughput against latency."""

    series: str
    style: str
    batch: int
    token_s: float
    tokens_per_s: float


def subtitle(forecast: Forecast) -> str:
    given = settings(forecast.settings, f"{forecast.predictions[0].launch} launch")
    return f"{forecast.model} · {given}" if forecast.model else given


def names(forecast: Forecast) -> list[str]:
    """Two files may describe devices of one name."""
    titles = [plain(each.hardware.title) for each in forecast.predictions]
    return [f"{name} ({at + 1})" if titles.count(name) > 1 else name for at, name in enumerate(titles)]


def servings(forecast: Forecast) -> list[Serving]:
    return [each.serving for each in forecast.predictions if each.serving]


def _fit(fits: bool | None, each: Prediction) -> str:
    usable = USABLE_MEMORY * (each.hardware.memory_bytes or 0)
    return "unknown" if fits is None else f"{'yes' if fits else 'no'}, {units.size(usable)} usable"


def step_lines(forecast: Forecast) -> list[Line]:
    cells: dict[str, Callable[[Prediction], str]] = {
        "Predicted time": lambda p: units.seconds(p.time_s),
        "80% interval": lambda p: units.span(p.low_s, p.high_s),
        "Floor": lambda p: units.seconds(p.floor_s),
    }
    if forecast.predictions[0].peak_memory_bytes is not None:
        cells["Peak memory"] = lambda p: units.size(p.peak_memory_bytes)
        for part, nbytes in (forecast.predictions[0].memory or {}).items():
            if nbytes > NOTABLE_MEMORY * forecast.predictions[0].peak_memory_bytes:
                cells[f"  {part}"] = lambda p, part=part: units.size((p.memory or {}).get(part))  # type: ignore[misc]
        cells["Fits"] = lambda p: _fit(p.fits, p)
    if any(each.attention for each in forecast.predictions):
        cells["Attention"] = lambda p: ", ".join(dict.fromkeys(name.partition(" (")[0] for name in p.attention))
    return [(label, [cell(each) for each in forecast.predictions]) for label, cell in cells.items()]


def work(forecast: Forecast) -> str:
    first, steps = forecast.predictions[0], forecast.settings.get("steps")
    scope = f"All {steps} steps" if steps else "One step"
    return f"{scope} in PyTorch. Work: {units.flops(first.flops)}, {units.size(first.bytes)}, counted."


def serving_subtitle(serving: Serving) -> str:
    parts = [
        f"batch {serving.batch}",
        f"context {serving.context:,}" + (f", {serving.output_tokens:,} tokens out" if serving.output_tokens else ""),
        f"{serving.weights} weights",
        f"{serving.kv} cache",
    ]
    return " · ".join(parts + [f"{serving.tensor_parallel} GPUs"] * (serving.tensor_parallel > 1))


def serving_facts(forecast: Forecast) -> str:
    first = servings(forecast)[0]
    active = f", {units.count(first.active_parameters)} active" * (first.active_parameters < first.parameters)
    engines = units.listing(list(dict.fromkeys(each.engine for each in servings(forecast))), "or")
    return (
        f"{units.count(first.parameters)} parameters{active}: {units.size(first.weight_bytes)}. KV cache: "
        f"{units.size(first.kv_bytes_per_token)} a token, {units.size(first.kv_bytes)} here. It assumes {engines}."
    )


def serving_lines(forecast: Forecast) -> list[Line]:
    def batch(value: int | None, otherwise: str) -> str:
        return otherwise if value is None else f"{value:,}" if value else "none"

    cells: dict[str, Callable[[Serving], str]] = {
        "Time to first token": lambda s: units.seconds(s.first_token_s),
        "  its 80% interval": lambda s: units.span(s.first_token_low_s, s.first_token_high_s),
        "Time a token": lambda s: units.seconds(s.decode.token_s),
        "  80% interval": lambda s: units.span(s.decode.low_s, s.decode.high_s),
        "  a decode step alone": lambda s: units.seconds(s.decode.step_s),
        "  floor": lambda s: f"{units.seconds(s.decode.floor_s)}, {s.decode.bound}",
        "  all-reduces": lambda s: units.seconds(s.all_reduce_s),
        "Tokens a second": lambda s: units.token_rate(s.decode.tokens_per_s),
        "Memory on each": lambda s: units.size(s.decode.memory_bytes) + ", too much" * (s.decode.fits is False),
        "Largest batch that fits": lambda s: batch(s.largest_batch, "unknown"),
        "Compute-bound from batch": lambda s: batch(s.compute_bound_batch, "never"),
    }
    if servings(forecast)[0].tensor_parallel == 1:
        del cells["  all-reduces"]
    return [(label.replace("its ", ""), [cell(each) for each in servings(forecast)]) for label, cell in cells.items()]


def sweep_lines(forecast: Forecast) -> tuple[list[int], list[Line]]:
    """Tokens a second: the batches, and a line for each device and context."""
    batches = sorted({point.batch for each in servings(forecast) for point in each.points} & set(SHOWN_BATCHES))
    lines = []
    for name, serving in zip(names(forecast), servings(forecast), strict=True):
        for context in dict.fromkeys(point.context for point in serving.points):
            rates = {point.batch: point.tokens_per_s for point in serving.points if point.context == context}
            lines.append((f"{name}, {context:,}", [units.token_rate(rates[b]) if b in rates else "" for b in batches]))
    return batches, lines


def curves(forecast: Forecast) -> list[CurvePoint]:
    def made(name: str, point: ServingPoint) -> CurvePoint:
        return CurvePoint(name, f"context {point.context:,}", point.batch, point.token_s, point.tokens_per_s)

    pairs = zip(names(forecast), servings(forecast), strict=False)
    return [made(name, point) for name, serving in pairs for point in serving.points]


def chart_subtitle(forecast: Forecast) -> list[str]:
    if curves(forecast):
        return [
            f"Predicted for {servings(forecast)[0].engine}.",
            "Along a line, the batch doubles for as long as it fits.",
        ]
    return [f"Predicted, with 80% intervals. {subtitle(forecast)}"]


def aligned_rows(forecast: Forecast) -> list[list[PredictedRow | None]]:
    """Each op's row on every device, longest first."""
    table: dict[object, list[PredictedRow | None]] = {}
    for at, prediction in enumerate(forecast.predictions):
        seen = Counter[object]()
        for row in prediction.rows:
            key = row.op, row.module, row.phase, str(row.shapes), row.calls, row.bytes
            seen[key] += 1
            table.setdefault((key, seen[key]), [None] * len(forecast.predictions))[at] = row

    def weight(rows: Sequence[PredictedRow | None]) -> float:
        pairs = zip(rows, forecast.predictions, strict=True)
        return sum(row.time_s / (each.time_s or 1) for row, each in pairs if row)

    return sorted(table.values(), key=weight, reverse=True)


def row_time(row: PredictedRow | None) -> str:
    if row is None or row.basis == "unknown":
        return units.UNKNOWN if row else ""
    return units.seconds(row.time_s) + "*" * (not row.validated)


def notes(forecast: Forecast, of: Callable[[Prediction], Sequence[str]]) -> list[str]:
    """A note names its devices, unless it holds for all."""
    holders: dict[str, list[str]] = {}
    for name, prediction in zip(names(forecast), forecast.predictions, strict=True):
        for note in dict.fromkeys(of(prediction)):
            holders.setdefault(note, []).append(name)
    everyone = len(forecast.predictions)
    return [note if len(some) == everyone else f"{units.listing(some)}: {note}" for note, some in holders.items()]


def step_notes(forecast: Forecast) -> list[str]:
    def of(each: Prediction) -> list[str]:
        return [*(f"Attention would run on {name}." for name in each.attention if "(" in name), *each.notes]

    return [*forecast.notes, *notes(forecast, of)]


def serving_notes(forecast: Forecast) -> list[str]:
    return notes(forecast, lambda each: each.serving.notes if each.serving else ())


def render(forecast: Forecast, top: int) -> Iterator[RenderableType]:
    devices = names(forecast)
    yield terminal.title(forecast.name, subtitle(forecast))
    yield Text(plain(forecast.verdict), "bold")
    yield Text(f"{work(forecast)}\n", "dim")
    yield terminal.SideBySide("", devices, step_lines(forecast))
    if top:
        table, lines = aligned_rows(forecast), []
        for rows in table[:top]:
            row = next(each for each in rows if each)
            lines.append(
                (plain(f"{row.label} {row.shape_text}") + f" x{row.calls}" * (row.calls > 1), list(map(row_time, rows)))
            )
        yield Text()
        yield terminal.SideBySide("op", devices, lines)
        marked = any("*" in cell for _, cells in lines for cell in cells)
        rest = [f"and {units.plural(len(table) - top, 'more row')}"] * (len(table) > top)
        yield Text("; ".join(rest + ["* has no measurement behind it"] * marked), "dim")
    yield from map(terminal.note, step_notes(forecast))
    if served := servings(forecast):
        yield terminal.heading("Serving it, predicted", serving_subtitle(served[0]))
        yield Text(serving_facts(forecast) + "\n", "dim")
        yield terminal.SideBySide("", devices, serving_lines(forecast))
        batches, lines = sweep_lines(forecast)
        if lines:
            yield terminal.heading("Tokens a second", "by context and batch, where they fit")
            yield terminal.SideBySide("device, context", [f"{batch:,}" for batch in batches], lines)
        yield from map(terminal.note, serving_notes(forecast))
