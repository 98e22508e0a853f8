"""The top rungs against the vendor libraries, interleaved, on one and two threads.

python benchmarks/top_rungs.py [matmul] [linear] [stream] [others]
"""

import math
import statistics
import sys
from functools import partial

from harness import Scorecard, ratio_text

from ridgeline import sysinfo, timing, units
from ridgeline.hardware import probes
from ridgeline.hardware.machine import measure_cpu
from ridgeline.kernels.ops import PROBLEMS
from ridgeline.ladder import peers
from ridgeline.ladder.climb import Bench
from ridgeline.ladder.entries import BURST_S
from ridgeline.records import Samples
from ridgeline.timing.comparison import speedups

ROUNDS = 11
OTHERS = (("attention", 1.7), ("gelu-tanh", 4), ("maxpool", 8), ("softmax", 1.1), ("layernorm", 1.1))
UNTARGETED = ("gelu", "add-relu")
STREAMED = (1, 768, 200_000)  # 614 MB of weights, and still 154 MB as int8
PROBES = probes.load(sysinfo.describe())


def race(op, shape, names=None, gauges=None, rounds=ROUNDS) -> dict[str, Samples]:
    """Every contender is checked against float64 first. Ours go through the public functions."""
    bench = Bench(PROBLEMS[op], shape)
    ours = bench.top_rungs()
    entries = {"ours": ours[0]} | {e.rung.name: e for e in [*ours[1:], *bench.peers()] if e.rung.name in (names or ())}
    for entry in entries.values():
        entry.check()
        if entry.rung.status != "ok":
            sys.exit(f"{entry.rung.name}: {entry.rung.detail}")
    timers = {name: entry.time for name, entry in entries.items()}
    timers |= {name: partial(timing.burst, run, budget_s=BURST_S) for name, run in (gauges or {}).items()}
    return timing.take_turns(timers, rounds=rounds)


def over(times, peer, ours="ours"):
    return speedups(times[peer], times[ours])


def matmul(card, threads):
    """The peak is the FMA probe's, in the same rounds: a shared machine's moves by more than the margin."""
    gauges = {at: partial(library.function("probe_fma"), threads, 100) for at, library in enumerate(PROBES)}
    for n in (256, 1000, 1024, 2048):
        libraries = ("PyTorch", "NumPy", "oneDNN")
        times = race("matmul", (n, n, n), libraries, gauges, rounds=ROUNDS if n > 1024 else 3 * ROUNDS)
        best = min(libraries, key=lambda name: times[name].median_s)
        ratios, rate = over(times, best), units.flop_rate(2 * n**3 / times["ours"].median_s)
        card.add(f"matmul {n}, 1.0x", f"{rate}, {ratio_text(ratios)} {best}", statistics.median(ratios) >= 1)
        if threads == 1:
            probe = max(gauges, key=lambda at: gauges[at]() / times[at].median_s)
            scale = 2 * n**3 / gauges[probe]()
            ours, theirs = ([scale * ratio for ratio in over(times, probe, name)] for name in ("ours", best))
            figures = f"{ratio_text(ours)} of the peak; {best} {statistics.median(theirs):.2f}x"
            figures += f"; our best round over the probe's {scale * times[probe].best_s / times['ours'].best_s:.2f}x"
            card.add(f"matmul {n}, 0.90x of the peak", figures, statistics.median(ours) >= 0.9)


def linear(card, threads):
    medians = []
    for N in (2304, 50257):
        for M in (1, 4, 16, 64, 256):
            times = race("linear", (M, 768, N), ("PyTorch", "oneDNN"), rounds=7)
            medians.append(statistics.median(ratios := over(times, "PyTorch")))
            figures = f"{units.seconds(times['ours'].median_s)}, {ratio_text(ratios)} F.linear"
            card.add(
                f"linear {M} x [{N},768], 1x",
                f"{figures}; {ratio_text(over(times, 'oneDNN'))} oneDNN",
                medians[-1] >= 1,
            )
    card.add(
        "linear, geomean 2x", f"{statistics.geometric_mean(medians):.2f}x", statistics.geometric_mean(medians) >= 2
    )


def stream(card, threads):
    """The roof is the fastest of the read probes, over as many bytes and in the same rounds."""
    share = 4 * math.prod(STREAMED) // threads // 1024 * 1024
    _buffer, address = probes.touched_buffer(PROBES[0], share * threads, threads)
    gauges = {
        (at, streams): partial(
            library.function("probe_memory"), threads, address, share, share, probes.READ, streams, 1
        )
        for at, library in enumerate(PROBES)
        for streams in (1, 4)
    }
    times = race("linear", STREAMED, ("bf16", "int8", "PyTorch"), gauges, rounds=2 * ROUNDS)
    roof = min(gauges, key=lambda name: times[name].median_s)
    ratios, rate = over(times, roof), units.byte_rate(share * threads / times["ours"].median_s)
    figures = f"{rate}, {ratio_text(ratios)}; F.linear {statistics.median(over(times, roof, 'PyTorch')):.2f}x"
    card.add("one row, 0.85x of the read roof", figures, statistics.median(ratios) >= 0.85)
    card.inform("the best read roof on record", units.byte_rate(measure_cpu(threads).read_bandwidth["DRAM"]))
    for name, target in (("bf16", 1.7), ("int8", 3)):
        ratios = over(times, "ours", name)
        card.add(f"one row, {name} {target}x our fp32", ratio_text(ratios), statistics.median(ratios) >= target)


def others(card, threads):
    for op, target in (*OTHERS, *((op, None) for op in UNTARGETED)):
        times = race(op, PROBLEMS[op].default, ("PyTorch",))
        ratios = over(times, "PyTorch")
        figures = f"{units.seconds(times['ours'].median_s)}, {ratio_text(ratios)} torch"
        if target:
            card.add(f"{op}, {target}x", figures, statistics.median(ratios) >= target)
        else:
            card.inform(op, figures)


def main():
    parts = {part.__name__: part for part in (matmul, linear, stream, others)}
    card = Scorecard()
    for threads in (1, 2):
        print(units.plural(threads, "thread"))
        with peers.level_field(threads):
            for name in sys.argv[1:] or parts:
                parts[name](card, threads)
    card.finish()


if __name__ == "__main__":
    main()
