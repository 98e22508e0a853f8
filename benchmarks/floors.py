"""How close well-run ops come to their floors. Target: within 1.5x, with ceilings and ops measured in turn."""

import statistics

import torch
from harness import Scorecard, ratio_text

import ridgeline
from ridgeline.hardware.machine import measure_cpu

ROUNDS = 7
ONEDNN = "2048-cubed matmul, oneDNN"


def main() -> None:
    card = Scorecard()
    a, b, out = torch.randn(3, 2048, 2048)
    x, y = torch.ones(2, 2**27)  # 512 MiB each
    packed_a, packed_b = a.to_mkldnn(), b.to_mkldnn()
    cases = {
        "2048-cubed matmul, torch.mm": lambda: torch.mm(a, b, out=out),
        ONEDNN: lambda: torch.nn.functional.linear(packed_a, packed_b),
        "x += 1, 512 MiB": lambda: x.add_(1),
        "x += y, 512 MiB each": lambda: x.add_(y),
    }
    ratios, paces = {name: [] for name in cases}, {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, fn in cases.items():
            machine = measure_cpu(torch.get_num_threads(), refresh=True)  # a shared one moves by the minute
            profile = ridgeline.profile(fn)
            row = max(profile.rows, key=lambda row: row.time_s)
            ceiling = machine.peak_flops["fp32"] if row.bound == "compute" else machine.bandwidth["DRAM"]
            ratios[name].append(row.time_s / row.floor_s)
            paces[name].append(statistics.median(profile.gauges[row.bound]) / ceiling)
    for name, measured in ratios.items():
        text = f"{ratio_text(measured)} its floor, while the machine ran at {ratio_text(paces[name])} its ceiling"
        if name == ONEDNN:  # where torch's default library is slow on a CPU, this tells that from a loose floor
            card.inform(name, text)
        else:
            card.add(name, text, 1 / 1.1 <= statistics.median(measured) <= 1.5)
    card.finish()


if __name__ == "__main__":
    main()
