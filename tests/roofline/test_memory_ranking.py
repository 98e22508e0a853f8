"""Where a finding about memory stands among those about time, which the test chooses."""

from collections import defaultdict

import pytest
import torch
from support import PAPER_CPU, calls_of

from ridgeline.cost.peak_memory import Peak
from ridgeline.records import Frame, Samples, Site
from ridgeline.roofline.assemble import assemble
from ridgeline.roofline.attribution import score
from ridgeline.roofline.memory.growth import Growth, Hoard
from ridgeline.roofline.memory.use import Memory

LOADER = Site((Frame("train.py", 1, "get_batch"),), "data", "loader")
PEAK_BYTES = 10**9


@pytest.mark.parametrize(
    ("hoard", "nbytes", "loader_s", "expected"),
    [
        ("graphs", 4, 0.2, ["memory-growth", "matmul", "data"]),
        ("graphs", 4, 0.55, ["data", "memory-growth", "matmul"]),
        ("tensors", 10**7, 0.55, ["memory-growth", "data", "matmul"]),  # 91% of the memory after 1,000 steps
        ("tensors", 50_000, 0.2, ["matmul", "data", "memory-growth"]),  # 5%, and it may be meant
        ("tensors", 2_000, 0.2, ["matmul", "data"]),
    ],
)
def test_memory_is_weighed_against_time(hoard, nbytes, loader_s, expected):
    a = torch.ones(512, 512)
    scored = score(calls_of(lambda: a @ a), PAPER_CPU)
    for item in scored:
        item.time_s = 1 - loader_s if item.call.family == "matmul" else loader_s
    memory = Memory(Peak(PEAK_BYTES, [], []), Growth(nbytes, [Hoard(hoard, Site(), nbytes)]), [], {})
    layers = defaultdict(lambda: Samples([]))
    profile = assemble("paper", scored, layers, Samples([1.0]), PAPER_CPU, python={LOADER: loader_s}, memory=memory)
    assert ["matmul" if finding.rows else finding.kind for finding in profile.findings] == expected
