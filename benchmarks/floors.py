"""How close well-run ops come to their floors. Target: within 1.5x, with ceilings and ops measured in turn."""

import statistics

import torch
from harness import Scorecard, ratio_text

import ridgeline
from ridgeline.hardware.machine import measure_cpu

ROUNDS = 5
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
    ratios = {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, fn in cases.items():
            measure_cpu(torch.get_num_threads(), refresh=True)  # a shared machine's ceilings move by the minute
            row = max(ridgeline.profile(fn).rows, key=lambda row: row.time_s)
            ratios[name].append(row.time_s / row.floor_s)
    # Where torch's default library is slow on a CPU, its other one tells that from a loose floor.
    card.inform(ONEDNN, f"{ratio_text(ratios.pop(ONEDNN))} its floor")
    for name, measured in ratios.items():
        card.add(name, f"{ratio_text(measured)} its floor", 1 / 1.1 <= statistics.median(measured) <= 1.5)
    card.finish()


if __name__ == "__main__":
    main()
