"""M2: the matmul ladder beside the libraries, a max pool in GB/s, and both by threads."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise

import torch

from ridgeline import kernels, timing, units
from ridgeline.hardware.library import using_threads
from ridgeline.lab import rungs
from ridgeline.lab.modules import Findings
from ridgeline.lab.setup import Setup
from ridgeline.lab.wording import compared, is_faster, is_slower, portion, times
from ridgeline.llm.llama import usual_threads
from ridgeline.progress import stage
from ridgeline.records import Ladder
from ridgeline.records.lab import Table

# What each rung changes, and what it means if that gains nothing. In the order of the question's choices.
CHANGES = {
    "tiled": (
        "works on blocks that stay in cache, and walks along rows, so that the compiler can use vector instructions",
        "The plain loops were not waiting for memory here.",
    ),
    "threaded": (
        "shares the blocks among the cores",
        "The other cores added nothing: they were busy, or the compiler has no OpenMP to start threads with.",
    ),
    "register tile": (
        "keeps a patch of sums in registers, so that each value that is loaded feeds many multiplies",
        "Loading and storing the sums was not the limit here.",
    ),
    "packed": (
        "first copies the inputs into the order in which they will be read",
        "At this size the copy doesn't pay for itself. It saves more as the matrices outgrow the caches.",
    ),
}
ONE_CORE = "With one core, there is no other to share them with."
SIDE, IMAGE_SIDE, BURST_S, ROUNDS = 768, 4096, 0.06, 5
Scaling = Mapping[str, Mapping[int, float]]  # each op's time, by threads


def measure(setup: Setup) -> Findings:
    return findings(setup.ladder("matmul"), setup.ladder("maxpool"), _by_threads())


def _by_threads() -> Scaling:
    stage("Timing by threads")
    a, b, c = torch.randn(3, SIDE, SIDE)
    image, pooled = torch.randn(1, 1, IMAGE_SIDE, IMAGE_SIDE), torch.empty(1, 1, IMAGE_SIDE // 2, IMAGE_SIDE // 2)
    runs = {
        "matmul": partial(kernels.matmul, a, b, out=c),
        "max pool": partial(kernels.maxpool2d, image, 2, out=pooled),
    }

    def timed(op: str, threads: int) -> float:
        with using_threads(threads):
            return timing.burst(runs[op], budget_s=BURST_S)

    counts = usual_threads()
    samples = timing.take_turns({(op, n): partial(timed, op, n) for op in runs for n in counts}, rounds=ROUNDS)
    return {op: {n: samples[op, n].median_s for n in counts} for op in runs}


def findings(matmul: Ladder, maxpool: Ladder, scaling: Scaling) -> Findings:
    steps = [rung for rung in matmul.rungs if rung.name in ("naive", *CHANGES)]
    gains = {new.name: old.time_s / new.time_s for old, new in pairwise(steps) if old.time_s and new.time_s}
    largest = list(CHANGES).index(max(gains, key=gains.__getitem__)) if len(gains) == len(CHANGES) else None
    counts = list(scaling["matmul"])
    speedups = {op: [time_s[1] / time_s[n] for n in counts] for op, time_s in scaling.items()}
    winner, by_threads = _threads(speedups["matmul"][-1], speedups["max pool"][-1], counts[-1])
    headers = ["op", *(units.plural(n, "thread") for n in counts)]
    return Findings(
        outcomes=[largest, winner],
        explanation=[*_steps(gains, matmul.threads), *_libraries(matmul), *_maxpool(maxpool), by_threads],
        tables=[
            rungs.table("The matmul ladder", matmul),
            rungs.table("The max pool ladder", maxpool),
            Table("Speed-up by threads", "measured", headers, [[op, *map(times, speedups[op])] for op in speedups]),
        ],
        missing=[*rungs.caveats(matmul), *rungs.caveats(maxpool)],
    )


def _steps(gains: Mapping[str, float], threads: int) -> Iterator[str]:
    for name, gain in gains.items():
        change, if_no_gain = CHANGES[name]
        text = f'"{name}" {change}. It is {compared(gain, "the rung before")}.'
        if name == "threaded" and threads == 1:
            yield f'"{name}" {change}. {ONE_CORE}'
        else:
            yield text if is_faster(gain) else f"{text} {if_no_gain}"


def _libraries(matmul: Ladder) -> Iterator[str]:
    ours, peers = rungs.timed(matmul, "rung"), rungs.timed(matmul, "peer")
    if not (peers and len(ours) > 1):
        return
    first, top, best = ours[0], ours[-1], min(peers, key=lambda rung: rung.time_s or 0)
    overall, against = compared(rungs.gain(first, top), f'"{first.name}"'), compared(rungs.gain(top, best), "ours")
    text = (
        f'In all, "{top.name}" is {overall}, and reaches {portion(top.roof_share)} of the roof. The fastest library, '
        f"{best.name}, is built on the same ideas. It is {against}, at {portion(best.roof_share)}."
    )
    if framework := next((rung for rung in peers if rung.name == "PyTorch" and rung is not best), None):
        gain = rungs.gain(best, framework)
        text += f" PyTorch is {compared(gain, best.name)}: it only hands the work to a library"
        text += ", and not to the one that suits this CPU best." if is_slower(gain) else "."
    yield text


def _maxpool(maxpool: Ladder) -> Iterator[str]:
    text = (
        f"A max pool does only {units.figure(maxpool.flops / maxpool.bytes)} comparisons for each byte that it moves, "
        "so its speed is given in bytes a second."
    )
    match rungs.timed(maxpool, "rung"):
        case [first, last]:
            against = compared(rungs.gain(first, last), f'"{first.name}"')
            text += (
                f' "{first.name}" makes a pass over the image for each place in the window. "{last.name}" makes one, '
                f"with vector instructions and threads. It is {against}, at {units.byte_rate(last.bytes_per_s)}, or "
                f"{portion(last.roof_share)} of the roof."
            )
    yield text


def _threads(matmul: float, maxpool: float, cores: int) -> tuple[int | None, str]:
    """The choice that came true, and why."""
    if cores == 1:
        return None, "With one core there are no threads to compare."
    text = (
        f"On {cores} cores the matmul is {compared(matmul, 'on one')}, and the max pool {compared(maxpool, 'on one')}."
    )
    if not is_faster(max(matmul, maxpool)):
        return None, f"{text} Neither gained, which usually means that other programs had the cores."
    if is_faster(matmul / maxpool):
        return 0, f"{text} Each core brings its own arithmetic, but all of them share one memory."
    if is_slower(matmul / maxpool):
        return 1, (
            f"{text} So one core alone can't keep this memory busy. The matmul may be too small to share among so "
            "many, or two of these cores may share their arithmetic units, as in many virtual machines."
        )
    if matmul < 0.7 * cores:
        return 2, f"{text} Both fall well short of {cores}x: threads take time to start, and wait for the slowest."
    return (
        2,
        f"{text} These cores don't yet use up memory's bandwidth. With more, the max pool would stop gaining first.",
    )
