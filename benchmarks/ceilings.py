"""`ridgeline machine` against likwid-bench (Debian's `likwid`), in alternating runs.

Targets: the peak at least 0.97x likwid's, each level at least 0.9x its best load or copy kernel, and a cold run
in at most 20 s.
"""

import re
import statistics
import subprocess
import tempfile
from functools import partial

from harness import Scorecard, ratio_text, ridgeline

from ridgeline import timing, units

ROUNDS = 3


def likwid(kernel: str, size: int, threads: int) -> float:
    """FLOP/s or bytes a second. 0 if this CPU can't run the kernel."""
    command = ["likwid-bench", "-t", kernel, "-W", f"N:{size}B:{threads}"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    found = re.search(rf"^{'MFlops' if 'flops' in kernel else 'MByte'}/s:\s+([\d.]+)", output, re.MULTILINE)
    return float(found[1]) * 1e6 if found else 0.0


def cold_machine() -> tuple[dict, float]:
    results = []
    with tempfile.TemporaryDirectory() as cache:
        time_s = timing.once(lambda: results.append(ridgeline("machine", env={"RIDGELINE_CACHE": cache})))
    return results[0], time_s


def main() -> None:
    card, machine = Scorecard(), ridgeline("machine")
    threads, caches = machine["threads"], machine["system"]["caches"]
    listed = subprocess.run(["likwid-bench", "-a"], capture_output=True, text=True, check=True).stdout
    # Not clload and clcopy, which touch one word of each cache line and report the whole line.
    kernels = re.findall(r"^((?:load|copy)\w*) ", listed, re.MULTILINE)
    sizes = {level: caches[level]["bytes"] * threads // 2 for level in ("L1", "L2")} | {"DRAM": 2 * 10**9}
    if machine["bandwidth"]["L3"]:
        sizes["L3"] = 4 * machine["capacity_bytes"]["L2"]
    peers = {"peak": ("peakflops_sp_avx_fma", 16384 * threads)}
    if "AVX-512" in machine["system"]["instruction_sets"]:
        peers["peak, AVX-512"] = ("peakflops_sp_avx512_fma", 16384 * threads)
    for level, size in sizes.items():
        peers[level] = (max(kernels, key=partial(likwid, size=size, threads=threads)), size)

    cold_s, pairs = [], {name: [] for name in peers}
    for _ in range(ROUNDS):
        machine, time_s = cold_machine()
        cold_s.append(time_s)
        for name, (kernel, size) in peers.items():
            ours = machine["bandwidth"].get(name) or machine["peak_flops"]["fp32"]
            pairs[name].append((ours, likwid(kernel, size, threads)))
    for name, rates in pairs.items():
        shown, target = (units.byte_rate, 0.9) if name in sizes else (units.flop_rate, 0.97)
        ours, theirs = (shown(statistics.median(side)) for side in zip(*rates, strict=True))
        ratios = [a / b for a, b in rates]
        card.add(
            name,
            f"{ours} against {theirs} ({peers[name][0]}), {ratio_text(ratios)}",
            statistics.median(ratios) >= target,
        )
    card.add("cold run", f"{max(cold_s):.1f} s at worst", max(cold_s) <= 20)
    card.finish()


if __name__ == "__main__":
    main()
