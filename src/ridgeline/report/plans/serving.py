"""Serving plans in words and cells."""

from ridgeline import units
from ridgeline.grouping import grouped
from ridgeline.records.plans import ServingPlan, ServingPlans
from ridgeline.report.plans.text import Column, Sheet, parts
from ridgeline.report.text import plain

SPEEDS, MOST_SPEEDS = (2, 5, 10, 20, 30, 50, 75, 100, 150, 200, 300, 500, 1000), 7
SHOWN_SHARE = 0.05


def _subtitle(record: ServingPlans) -> str:
    given, of = record.settings, f"{record.settings.get('limits_on')} "
    words = {
        "parameters": lambda n: f"{units.count(n)} parameters",
        "requests": lambda n: f"a log of {n:,}",
        "input_tokens": lambda n: f"{n:,} tokens in",
        "output_tokens": lambda n: f"{n:,} out",
        "rate": lambda n: f"{n:.3g} requests a second",
        "concurrency": lambda n: units.plural(n, "user"),
        "prefix_hit": lambda n: f"{n:.0%} cached",
        "ttft_s": lambda s: f"{of}first token under {units.seconds(s)}",
        "tpot_s": lambda s: f"{of}token under {units.seconds(s)}",
        "engine": str,
    }
    return " · ".join(say(given[key]) for key, say in words.items() if key in given)  # type: ignore[no-untyped-call]


def _flaw(plan: ServingPlan) -> str:
    return "doesn't fit" if plan.fits is False else "" if plan.meets else "falls short"


def _columns(record: ServingPlans) -> list[Column]:
    columns = [
        Column("GPU", lambda p: p.hardware),
        Column("GPUs", lambda p: f"{p.gpus:,}", lambda p: p.gpus),
        Column("Layout", lambda p: p.layout),
        Column("First token", lambda p: units.seconds(p.ttft_s), lambda p: p.ttft_s),
        Column("its p99", lambda p: units.seconds(p.ttft_p99_s), lambda p: p.ttft_p99_s, True),
        Column("A token", lambda p: units.seconds(p.tpot_s), lambda p: p.tpot_s),
        Column("its p99", lambda p: units.seconds(p.tpot_p99_s), lambda p: p.tpot_p99_s, True),
        Column(
            "Tokens/s a GPU",
            lambda p: units.token_rate(p.tokens_per_s / p.gpus),
            lambda p: p.tokens_per_s / p.gpus,
            True,
        ),
        Column("Limited by", lambda p: p.limited_by.removeprefix("the ")),
    ]
    if any(plan.cost_per_hour for plan in record.plans):
        columns[-1:-1] = [
            Column("An hour", lambda p: units.money(p.cost_per_hour), lambda p: p.cost_per_hour),
            Column(
                "1M tokens", lambda p: units.money(p.cost_per_million_tokens), lambda p: p.cost_per_million_tokens, True
            ),
        ]
    return columns


def _frontier(record: ServingPlans) -> tuple[list[tuple[str, list[str]]], list[int]]:
    reached = [point.tokens_per_s_user for point in record.frontier]
    speeds = [speed for speed in SPEEDS if speed <= max(reached, default=0)][-MOST_SPEEDS:]
    lines = []
    for name, points in grouped(record.frontier if speeds else [], lambda point: point.hardware).items():
        rates = (
            max((p.tokens_per_s_gpu for p in points if p.tokens_per_s_user >= speed), default=0) for speed in speeds
        )
        lines.append((plain(name), [units.token_rate(rate) if rate else "" for rate in rates]))
    return lines, speeds


def sheet(record: ServingPlans) -> Sheet:
    best = record.plans[0]
    gpus = best.layout if best.gpus > 1 else "alone"
    if best.gpus_low and best.gpus_high and best.gpus_low < best.gpus_high:
        gpus += f"; {best.gpus_low:,} to {best.gpus_high:,} GPUs over the 80% interval"
    tiles = [
        ("GPUs", f"{best.gpus:,} x {best.hardware}", gpus),
        (
            "First token",
            units.seconds(best.ttft_s),
            f"80% interval {units.span(best.ttft_low_s, best.ttft_high_s)}; p99 {units.seconds(best.ttft_p99_s)}",
        ),
        (
            "Time a token",
            units.seconds(best.tpot_s),
            f"80% interval {units.span(best.tpot_low_s, best.tpot_high_s)}; p99 {units.seconds(best.tpot_p99_s)}",
        ),
        (
            "Tokens a second",
            units.token_rate(best.tokens_per_s),
            f"with {units.token_rate(best.concurrency)} requests in flight",
        ),
    ]
    if best.cost_per_hour:
        tiles.append(
            (
                "Cost an hour",
                units.money(best.cost_per_hour),
                f"{units.money(best.cost_per_million_tokens)} a million tokens of output",
            )
        )
    shares = [f"{units.percent(share)} {name}" for name, share in best.token_shares.items() if share >= SHOWN_SHARE]
    facts = [
        ("Limited by", best.limited_by),
        ("A token's time", f"{', '.join(shares)}. Its floor is {units.seconds(best.tpot_floor_s)}"),
        ("On each GPU", parts(best.memory)),
        ("Formats", f"{best.weights} weights, {best.kv} KV cache"),
    ]
    if best.replayed:
        whole = best.replayed["latency_s"]
        facts.insert(
            0,
            (
                "A whole request",
                f"median {units.seconds(whole.median)}, p90 {units.seconds(whole.p90)}, p99 {units.seconds(whole.p99)}",
            ),
        )
    return Sheet(
        _subtitle(record),
        tiles,
        facts,
        best.command * (best.fits is not False),
        _columns(record),
        _flaw,
        *_frontier(record),
    )
