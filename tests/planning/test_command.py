import json
import shlex

import msgspec
import pytest
from support import FIXTURES
from typer.testing import CliRunner

from ridgeline.cli import app
from ridgeline.records.plans import ServingPlans, TrainingPlans

NAME = "<img src=x onerror=alert(1)>[red]"
GPU = {"name": NAME, "fp32_tflops": 90, "bf16_tflops": 2000, "mem_bw_gbs": 9000, "mem_gb": 200}
SERVE = "--input-tokens", 2000, "--output-tokens", 300, "--rate", 20, "--ttft", "500ms", "--tpot", 0.05
TRAIN = "--seq", 4096, "--tokens", "1.5B"


def plan(*args, status=0):
    done = CliRunner().invoke(app, ["plan", *map(str, args)], env={"COLUMNS": "80"})
    assert done.exit_code == status, done.stderr
    return done


@pytest.mark.parametrize(
    ("verb", "options", "record"), [("serve", SERVE, ServingPlans), ("train", TRAIN, TrainingPlans)]
)
def test_the_terminal_the_page_and_json_give_one_answer(model, tmp_path, open_page, verb, options, record):
    (gpu := tmp_path / "gpu.json").write_text(json.dumps(GPU))
    outputs = [word for suffix in ("html", "json", "svg") for word in ("-o", tmp_path / f"out.{suffix}")]
    shown = plan(verb, model("8b"), *options, "--hardware", "T4", gpu, "--price", f"{gpu}=$2.50", *outputs).stdout
    saved = msgspec.json.decode((tmp_path / "out.json").read_bytes(), type=record)
    assert (saved.plans[0].hardware, saved.plans[0].cost_per_hour) == (NAME, 2.5 * saved.plans[0].gpus)
    assert saved.settings.items() >= ({"ttft_s": 0.5} if verb == "serve" else {"tokens": 1.5e9}).items()
    assert saved.verdict in " ".join(shown.split())
    assert max(map(len, shown.splitlines())) <= 80
    assert str(tmp_path) not in (tmp_path / "out.json").read_text()
    page = open_page(tmp_path / "out.html", width=390)
    assert page.inner_text(".verdict") == saved.verdict
    assert (page.locator("main img").count(), page.locator("#rows tbody tr").count()) == (0, len(saved.plans))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    if verb == "serve":
        pasted = shown[shown.index("vllm serve") :].split("\n\n")[0].replace("\\\n", "")
        assert shlex.split(pasted) == shlex.split(saved.plans[0].command.splitlines()[0])


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("serve", *SERVE, "--ttft", "1 min"), "such as 1 or 500ms"),
        (("serve", *SERVE, "--price", 2), "which GPU each price is for"),
        (("serve", "--requests", "missing.csv"), "Can't read"),
        (("train", *TRAIN, "--hardware", "H1000"), "The nearest"),
        (("train", "--seq", 8, "--tokens", "lots"), "10B"),
    ],
)
def test_mistakes(model, args, message):
    assert message in plan(args[0], model("8b"), *args[1:], status=2).stderr


@pytest.mark.parametrize(("name", "record"), [("serving", ServingPlans), ("training", TrainingPlans)])
def test_format_1_still_decodes(name, record):
    saved = msgspec.json.decode((FIXTURES / f"{name}-plans-1.json").read_bytes(), type=record)
    assert (saved.format, saved.plans[0].hardware, saved.plans[0].fits) == (1, "H100 SXM", True)
