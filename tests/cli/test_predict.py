import json
import sys

import msgspec
import pytest
import torch
from support import FIXTURES
from typer.testing import CliRunner

import ridgeline
from ridgeline.cli import app
from ridgeline.records.prediction import Forecast
from ridgeline.report import writing
from ridgeline.report.forecast import ForecastView

PROFILE = FIXTURES / "profile-1.json"
NAME = "<img src=x onerror=alert(1)>[red]"
LLAMA = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "vocab_size": 256,
    "dtype": "bfloat16",
}
SCRIPT = """
import torch
from torch import nn
model, x = nn.Linear(2**17, 2**17, bias=False), torch.randn(4, 2**17)
def step():
    model(x)
def make(batch=1):
    return lambda: model(torch.randn(batch, 2**17))
def pair():
    return model, x
def on_cuda():
    wide = nn.Linear(2**17, 2**17, bias=False).double().cuda().float()
    @torch.autocast("cuda")
    def step():
        assert wide(torch.randn(4, 2**17, device="cuda").to("cuda:0")).dtype == torch.float16
        torch.cuda.synchronize()
    return step
def peeks():
    return lambda: model(x).sum().item()
def broken():
    return 1 / 0
"""


@pytest.fixture
def predict(tmp_path, monkeypatch):
    """Runs the command in this process, which has imported torch already."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    (tmp_path / "wide.py").write_text(SCRIPT)
    (tmp_path / "llama.json").write_text(json.dumps(LLAMA))

    def run(*args, status=0):
        done = CliRunner().invoke(app, ["predict", *map(str, args)], env={"COLUMNS": "80"})
        assert done.exit_code == status, done.stderr
        return msgspec.json.decode(done.stdout, type=Forecast) if "--json" in args else done

    return run


def test_a_decoder_on_several_devices(predict, tmp_path, open_page):
    (tmp_path / "mine.json").write_text(
        json.dumps({"name": NAME, "fp32_tflops": 9, "fp16_tflops": 90, "mem_bw_gbs": 99})
    )
    shown = predict("llama.json", "--hardware", "T4", "mine.json", "--tp", 2, "-o", "out.json").stdout
    assert all(words in shown for words in (NAME, "Time to first token", "all-reduces", "before Ampere"))
    assert max(map(len, shown.splitlines())) <= 80
    saved = msgspec.json.decode((tmp_path / "out.json").read_bytes(), type=Forecast)
    assert saved.settings["dtype"] == "fp16"
    assert "checkpoint is in bf16" in saved.notes[0]
    writing.replace(ForecastView(saved), tmp_path / "out.html")
    page = open_page(tmp_path / "out.html", width=390)
    assert NAME in page.inner_text("main")
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize(
    "args",
    [
        (PROFILE, "--hardware", "L4", "T4"),
        (PROFILE, "--hardware", "L4,T4", "--hardware", "l4"),
        ("--hardware", "L4", "T4", PROFILE),
        ("--hardware", "L4", "T4", "--seq", 4),
    ],
)
def test_ways_to_name_several_devices(predict, args):
    assert [each.hardware.name for each in predict(*args, "--json").predictions] == ["L4", "T4"]


@pytest.mark.parametrize(
    ("args", "rows"),
    [(["step"], 4), (["make", "--batch", 3], 3), (["pair", "--mode", "train"], 2 * 4), (["on_cuda"], 4)],
)
def test_a_scripts_weights_are_never_allocated(predict, args, rows):
    [found] = predict(f"wide.py:{args[0]}", *args[1:], "--hardware", "L4", "--json").predictions
    assert found.matmul_flops == 2 * rows * 2**34
    assert found.peak_memory_bytes > 4 * 2**34
    assert found.fits is False


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Name the hardware"),
        (["--hardware", "H1000"], "The nearest: "),
        (["--hardware", "T4", "--dtype", "bf16"], "T4 has no bf16"),
        (["--hardware", "L4", "--weights", "int3"], "--weights takes int8"),
        (["--hardware", "L4", "--batch", 2**30], "--batch may be up to"),
        (["--hardware", "L4", "-o", "out.pdf"], "Can't tell what to write"),
        (["wide.py:pair", "--hardware", "L4", "--tp", 2], "only to a Hugging Face decoder"),
        (["wide.py:peeks", "--hardware", "L4"], "can't be traced without data"),
        (["llama.json", "--hardware", "L4", "-o", "llama.json"], "would replace the input"),
        ([PROFILE, "--hardware", "L4", "--batch", 2], "has already run"),
    ],
)
def test_mistakes(predict, args, message):
    assert message in predict(*args, status=2).stderr


def test_the_users_own_error_keeps_its_traceback(predict):
    assert "ZeroDivisionError" in predict("wide.py:broken", "--hardware", "L4", status=3).stderr


def test_format_1_still_decodes():
    saved = msgspec.json.decode((FIXTURES / "forecast-1.json").read_bytes(), type=Forecast)
    [found] = saved.predictions
    assert (saved.format, found.hardware.name, found.serving.kv_bytes_per_token) == (1, "L4", 2 * 64 * 2)


def test_a_trace_of_several_steps_says_so_first(cli, tmp_path):
    x, schedule = torch.randn(8, 8), torch.profiler.schedule(wait=0, warmup=1, active=3)
    with torch.profiler.profile(record_shapes=True, schedule=schedule) as profiler:
        for at in range(4):
            x @ x
            if at < 3:
                profiler.step()
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    assert "All 3 steps in PyTorch. Work: 3.07 kFLOP" in cli("predict", "trace.json", "--hardware", "L4").stdout


def test_a_saved_profile_that_only_moves_data(cli, tmp_path):
    x, y = torch.randn(2, 256)
    with ridgeline.record() as run:
        torch.cat([x, y])
    run.profile.save(tmp_path / "cat.json")
    assert "One step in PyTorch. Work: 0 FLOP, 4.10 kB" in cli("predict", "cat.json", "--hardware", "L4").stdout


def test_training_is_in_mixed_precision_unless_told(predict):
    mixed, pure = (
        predict("llama.json", "--hardware", "L4", "--mode", "train", "--seq", 2, *more, "--json")
        for more in ([], ["--pure"])
    )
    parameters = 4 * 64 * 64 + 3 * 64 * 128 + 3 * 64 + 2 * 256 * 64
    for found, state_bytes in (mixed.predictions[0], 12), (pure.predictions[0], 4):
        held = [found.memory[part] / parameters for part in ("weights", "gradients", "optimizer")]
        assert held == pytest.approx([2, 2, state_bytes], rel=0.01)
        assert sum(found.memory.values()) == found.peak_memory_bytes


def test_serving_takes_the_checkpoints_format_and_sixteen_bits(predict, tmp_path):
    config = {key: value for key, value in LLAMA.items() if key != "dtype"}
    (tmp_path / "fp8.json").write_text(json.dumps(config | {"quantization_config": {"quant_method": "fp8"}}))
    new, old = (each.serving for each in predict("fp8.json", "--hardware", "L4", "T4", "--json").predictions)
    assert [(each.weights, each.kv) for each in (new, old)] == [("fp8", "bf16"), ("fp8", "fp16")]
    assert "It has no fp8 arithmetic, so those weights are multiplied in fp16." in old.notes


def test_one_gpu_that_lacks_a_dtype_leaves_the_comparison_standing(predict, tmp_path):
    (tmp_path / "old.toml").write_text("fp32_tflops = 5\nmem_bw_gbs = 100")
    found = predict("llama.json", "--hardware", "T4", "L4", "old.toml", "--dtype", "bf16", "--json")
    assert [each.hardware.name for each in found.predictions] == ["T4", "L4"]
    assert "It has no bf16, so its forecast is in fp16." in found.predictions[0].notes
    assert "old has no bf16 peak in its description, so it is left out." in found.notes


def test_the_headline_is_the_fastest_device_that_fits(predict, tmp_path):
    (tmp_path / "tiny.toml").write_text("fp32_tflops = 9999\nmem_bw_gbs = 99999\nmem_gb = 0.002")
    verdict = predict("--hardware", "tiny.toml", "L40S", "B200 SXM", "--seq", 8, "--json").verdict
    assert "on B200 SXM (80% interval" in verdict
    assert "as long on L40S: both wait for Python" in verdict
    assert verdict.endswith("It doesn't fit on tiny.")
