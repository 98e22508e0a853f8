import json

import pytest
from msgspec.structs import replace
from rich.console import Console
from support import FIXTURES

from ridgeline.records.tuning import Speedup, Trial, Tuning
from ridgeline.report.tuning import TuningView

SCRIPT = """
import torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(144, 64)).eval()
x = torch.randn(2, 3, 8, 8)
@torch.no_grad()
def step():
    print("the user's own output")
    return model(x)
"""


def test_the_printed_lines_give_the_reported_error(cli, tmp_path):
    (tmp_path / "net.py").write_text(SCRIPT)
    only = "int8-weights,channels_last,bf16"
    found = json.loads(cli("tune", "net.py:step", "--only", only, "--budget", 600, "--threads", 1, "--json").stdout)
    assert [trial["names"] for trial in found["candidates"]] == [[name] for name in only.split(",")]
    for trial in found["candidates"]:
        exec(f"import ridgeline\n{SCRIPT}\nbefore = step()\n" + "\n".join(trial["code"]), scope := {})
        error = (scope["step"]() - scope["before"]).abs().max() / scope["before"].abs().max()
        assert trial["error"] == pytest.approx(error.item(), rel=0.05, abs=1e-6)
        assert trial["speedup"]["ratios"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--only", "magic"], "no candidate named"),
        (["--budget", "0"], "--budget"),
        (["--tolerance", "nan"], "--tolerance"),
        ([FIXTURES / "profile-1.json"], "already run"),
    ],
)
def test_mistakes(cli, arguments, words):
    assert words in cli("tune", *arguments, status=2).stderr


@pytest.mark.parametrize("width", [60, 120])
def test_the_report_shows_losers_and_keeps_names_as_text(width):
    best = Trial(names=["accelerate"], why="matmuls", verdict="faster", code=["model = ridgeline.accelerate(model)"])
    best = replace(best, speedup=Speedup(2, 1.9, 2.2, [2]), error=1e-6)
    others = [
        Trial(names=["compile"], why="", verdict="failed", detail="[red]oh\x1b"),
        Trial(names=["bf16"], why="emulated"),
    ]
    found = Tuning(
        name="[b]net",
        hardware="CPU",
        wall_s=0.02,
        tolerance=1e-3,
        budget_s=60,
        elapsed_s=9,
        candidates=[best, *others],
        together=[],
        best=best,
        notes=[],
    )
    with (console := Console(width=width)).capture() as shown:
        console.print(TuningView(found))
    text = " ".join(shown.get().split())
    assert "[b]net" in text and "[red]oh\\x1b" in text and "emulated" in text and "becomes 10.0 ms" in text
    assert text.endswith("import ridgeline model = ridgeline.accelerate(model)")
