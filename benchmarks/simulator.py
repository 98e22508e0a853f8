"""`ridgeline simulate` against the figures published for the kernbench simulator, its closed form, and the clock.

Targets: the published figures within their tolerances; the closed form within 1.4 points for load_ref and 2 for the
other stagings; the default sweep in under 3 s; and at most twelve times the time for ten times the tiles.
"""

import random
import statistics
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from time import perf_counter

from harness import Scorecard, measure, ratio_text, ridgeline

from ridgeline.records.simulation import VARIANTS, Topology
from ridgeline.simulator import topology
from ridgeline.simulator.attention import Attention
from ridgeline.simulator.evaluating import evaluate
from ridgeline.simulator.gemm import Gemm
from ridgeline.simulator.schedule import Workload

ROUNDS, CASES, MAX_TILES = 5, 300, 5000
STREAMING = ("load_ref", "ref_ref")
SIDES = (16, 32, 48, 64, 128)
CHOICES = {
    **dict.fromkeys(("tile.m", "tile.k", "tile.n"), SIDES),
    "pe.count": (1, 1, 2, 3, 4, 8),
    "pe.split": ("rows", "columns"),
    "pe.tiles_in_flight": (1, 2, 4, 8, 16, 32),
    "buffer.kib": (256, 2048, 16384),
    "buffer.shared_port": (False, True),
    "hbm.shared_by": (1, 2, 4, 8),
}
SCALED = ("gemm.tflops", "math.gflops", "buffer.gbs", "dma.latency_ns", "dma.request_ns", "hbm.channel_gbs")


def reference(card: Scorecard) -> None:
    rows = {(f"{row['M']}x{row['K']}x{row['N']}", row["variant"]): row for row in ridgeline("simulate")["rows"]}
    for variant, published in (("load_ref", 7.18), ("ref_ref", 3.83)):
        tflops = rows["32x3072x32", variant]["tflops"]
        card.add(f"32x3072x32 {variant}, {published} TFLOP/s", f"{tflops:.3f}", abs(tflops / published - 1) <= 0.015)
    for name in ("32x3072x32", "128x8x128"):
        shares = [rows[name, variant]["hbm_utilization"] for variant in STREAMING]
        card.add(f"{name} above 85% of HBM", "load_ref {:.1%}, ref_ref {:.1%}".format(*shares), min(shares) > 0.85)
    share = rows["32x32x32", "load_ref"]["efficiency"]
    card.add("32x32x32 load_ref, 7.7% of peak", f"{share:.2%}", abs(share - 0.077) <= 0.002)
    low, *_, high = sorted(rows[f"32x{k}x32", v]["hbm_utilization"] for k in (32, 64, 128) for v in STREAMING)
    met = abs(low - 0.22) <= 0.01 and abs(high - 0.46) <= 0.01
    card.add("small shapes, 22 to 46% of HBM", f"{low:.1%} to {high:.1%}", met)
    for variant in VARIANTS:
        gap = 100 * max(
            abs(r["efficiency"] - r["analytic_efficiency"]) for r in rows.values() if r["variant"] == variant
        )
        most = 1.4 if variant == "load_ref" else 2
        card.add(f"closed form within {most} points, {variant}", f"{gap:.2f}", gap <= most)


def simulated_s(tiles: int) -> float:
    start = perf_counter()
    evaluate(topology.default(), Gemm(32, 640, 32 * tiles // 10), "ref_ref", tile_limit=tiles)
    return perf_counter() - start


def speed(card: Scorecard) -> None:
    times = [measure([sys.executable, "-m", "ridgeline", "simulate"]).time_s for _ in range(ROUNDS)]
    median_s = statistics.median(times)
    card.add("default sweep under 3 s", f"{median_s:.2f} s ({min(times):.2f} to {max(times):.2f})", median_s < 3)
    pairs = [(simulated_s(5_000), simulated_s(50_000)) for _ in range(ROUNDS)]
    ratios = [large / small for small, large in pairs]
    card.add("ten times the tiles", ratio_text(ratios), statistics.median(ratios) <= 12)
    card.inform("tiles a second", f"{50_000 / statistics.median(large for _, large in pairs):,.0f}")


def size(draw: random.Random, least: int, most: int) -> int:
    return round(least * (most / least) ** draw.random())


def random_topology(draw: random.Random) -> Topology:
    """Rates and delays are from an eighth to eight times the default's."""
    base = topology.default()
    values = {name: draw.choice(choices) for name, choices in CHOICES.items()}
    values |= {name: topology.value_of(base, name) * 8 ** draw.uniform(-1, 1) for name in SCALED}
    return topology.changed(base, values)


def random_gemm(draw: random.Random) -> Workload:
    return Gemm(*(size(draw, 8, 2048) for _ in "MKN"), draw.choice([None, None, "relu", "gelu"]))


def random_attention(draw: random.Random) -> Workload:
    kv_heads, keys = draw.choice([1, 2, 4]), size(draw, 16, 4096)
    heads, queries = kv_heads * draw.choice([1, 4, 8]), draw.choice([1, size(draw, 8, keys)])
    return Attention(heads, kv_heads, queries, keys, draw.choice([32, 64, 80, 128]), draw.random() < 0.5)


def window_errors(workload: Callable[[random.Random], Workload]) -> Iterator[float]:
    draw = random.Random(0)
    while True:
        row = evaluate(random_topology(draw), workload(draw), draw.choice(VARIANTS), tile_limit=MAX_TILES).result
        if row.source == "simulated":
            yield abs(row.analytic_window_ns / row.window_ns - 1)


def main() -> None:
    card = Scorecard()
    reference(card)
    speed(card)
    for name, workload in (("GEMMs", random_gemm), ("attention", random_attention)):
        errors = sorted(islice(window_errors(workload), CASES))
        card.inform(
            f"closed form's window error on {CASES} random topologies, {name}",
            f"median {statistics.median(errors):.2%}, 95th percentile {errors[CASES * 95 // 100]:.1%}, "
            f"worst {errors[-1]:.1%}",
        )
    card.finish()


if __name__ == "__main__":
    main()
