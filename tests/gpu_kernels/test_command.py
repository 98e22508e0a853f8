"""`ridgeline ladder --device cuda`, in the emulator and on a stand-in for a GPU."""

import json
import runpy
from dataclasses import replace
from importlib import metadata

import pytest
import torch
from support import GPU_OPS, require_extra

from ridgeline.emulator.cuda import toolkit
from ridgeline.hardware import nvidia_driver
from ridgeline.kernels.gpu import tritons
from ridgeline.kernels.ops import PROBLEMS
from ridgeline.lab.setup import no_gpu_note
from ridgeline.ladder import problems, starter
from ridgeline.ladder.gpu import timed

from .cases import AWKWARD, bench_for, checked
from .stand_in import GAP_MS

ADD = "ladder add-relu --device cuda --shape 3x11"
KERNEL = """// launch: k<<<cdiv(R * C, 64), 64>>>
__global__ void k(float* out, float* x, const float* y, int R, int C) {{
    __shared__ float s[64];
    const int t = threadIdx.x, i = blockIdx.x * 64 + t;
    {}
}}
"""
RIGHT = "if (i < R * C) out[i] = fmaxf(x[i] + y[i], 0);"
ROUNDED = "if (i < R * C) out[i] = 1.001f * fmaxf(x[i] + y[i], 0);"
UNBOUNDED = "out[i] = fmaxf(x[i] + y[i], 0);"
ENDLESS = "while (*(volatile float*)x < 1e9f);"
RACY = "s[t] = t; if (s[63 - t] < 99) " + RIGHT


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(tritons, "is_installed", lambda: False)
    monkeypatch.setattr("ridgeline.ladder.gpu.counted.MAX_STEPS", 2000)


@pytest.fixture
def score(command, tmp_path):
    """Gives the user's rung, and the whole ladder."""

    def run(name, text, status, line=ADD):
        (tmp_path / name).write_text(text)
        ladder = json.loads(command(f"{line} --mine {name} --json", status).stdout)
        return next(rung for rung in ladder["rungs"] if rung["kind"] == "yours"), ladder

    return run


def test_without_a_gpu_it_says_so_and_counts(no_gpu, command, tmp_path):
    done = command(f"{ADD} -o a.html -o a.svg -o a.json")
    assert "There is no GPU" in done.text and "checked and counted in an emulator" in done.text
    assert "Triton, skipped: it needs Triton" in done.text
    ladder = json.loads((tmp_path / "a.json").read_text())
    assert (ladder["device"], ladder["bytes"], ladder["rungs"][0]["time_s"]) == ("emulator", 3 * 4 * 33, None)
    assert "not timed" in (tmp_path / "a.svg").read_text()
    assert "There is no GPU" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("op", GPU_OPS)
def test_each_starter_is_right(op, tmp_path):
    problem, shape = problems.find(op), AWKWARD[op][1]
    starter.write(problem, tmp_path / "a.cu", for_gpu=True)
    bench = bench_for(op, shape)
    assert checked(bench, bench.users_cuda(tmp_path / "a.cu")).status == "ok"
    if PROBLEMS[op].lessons(on_gpu=True)[-1].name != "Triton":
        starter.write(problem, tmp_path / "a.py", for_gpu=True)
        function = runpy.run_path(tmp_path / "a.py")[problem.symbol]
        function(*(each.to("meta") for each in (bench.out, *bench.given)))  # it makes nothing on the CPU
        bench.reset()
        bench.judge(bench.lesson(bench.problem.lessons(on_gpu=True)[0]), function(bench.out, *bench.given))


def test_a_triton_starter_is_right_in_the_interpreter(no_gpu, command):
    require_extra("triton", "triton")
    assert "--device cuda --mine a.py" in command("ladder softmax --device cuda --new a.py").text
    done = command("ladder softmax --device cuda --shape 3x11 --mine a.py")
    assert "a.py is right" in done.text and "Triton's interpreter" in done.text


@pytest.mark.parametrize(
    ("body", "status", "detail"),
    [
        (RIGHT, "ok", ""),
        (ROUNDED + "\n// precision: f16", "ok", ""),
        (ROUNDED, "wrong", "outputs are wrong"),
        (RIGHT.replace("R * C", "R"), "wrong", "never written"),
        (RIGHT + " if (i == 0) x[0] = 9;", "wrong", "changed its input x"),
        (UNBOUNDED, "hazard", "a.cu:5: out-of-bounds"),
        (RACY, "hazard", "a.cu:5: race"),
        (ENDLESS, "hazard", "a.cu:5: step-limit"),
    ],
)
def test_a_cuda_file_gets_its_status(no_gpu, score, body, status, detail):
    rung, _ = score("a.cu", KERNEL.format(body), status=int(status != "ok"))
    assert rung["status"] == status and detail in (rung["detail"] or "")


def test_a_cuda_file_that_doesnt_compile_is_bad_input(no_gpu, command, tmp_path):
    (tmp_path / "a.cu").write_text(KERNEL.format("oops;"))
    assert "a.cu:5" in command("ladder add-relu --mine a.cu", status=2).text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("conv --device cuda", "conv has no GPU ladder"),
        ("matmul --device tpu", "cpu, cuda or cuda:N"),
        ("matmul --device cuda:99", "There is no cuda:99 here"),
        ("reduction --device cpu", "Use --device cuda"),
        ("matmul --emulate --threads 1", "--threads is for the CPU"),
        ("matmul --device cuda --new a.c", "take a .cu or a .py"),
        ("matmul --emulate --shape 4096", "nearer 120x104x248"),
    ],
)
def test_bad_options_are_refused(command, arguments, cause):
    assert cause in command(f"ladder {arguments}", status=2).text


def test_a_missing_extra_says_how_to_install_it(command, monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(toolkit, "versions", toolkit.versions.__wrapped__)
    monkeypatch.setattr(metadata, "version", absent)
    assert "pip install '.[cuda]'" in command(ADD, status=2).text


@pytest.mark.parametrize("op", ["matmul", "reduction", "gelu-tanh"])
def test_on_a_gpu_every_rung_is_checked_and_timed(gpu, command, op):
    ladder = json.loads(command(f"ladder {op} --device cuda --shape 3 --json").stdout)
    assert [rung["name"] for rung in ladder["rungs"]] == [
        *(each.name for each in PROBLEMS[op].lessons(on_gpu=True)),
        "PyTorch",
    ]
    for rung in ladder["rungs"]:
        assert (rung["status"], rung["samples"]["times_s"], rung["speedup"]) == ("ok", [GAP_MS / 1e3], 1)
        assert rung["roof_share"] == rung["floor_s"] / rung["time_s"] > 0


def test_on_a_gpu_the_reports_say_how_it_was_timed(gpu, command, tmp_path):
    done = command(f"{ADD} -o a.html")
    assert "H100" in done.text and "by the device, with a cold L2" in done.text
    assert "cold L2" in (tmp_path / "a.html").read_text()
    assert "--emulate was given" in command(f"{ADD} --emulate").text


def test_a_triton_that_cant_launch_leaves_the_other_rungs(gpu, command, monkeypatch):
    def fails(*args):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(tritons, "is_installed", lambda: True)
    monkeypatch.setattr(tritons, "prepared", lambda *args: fails)
    monkeypatch.setattr(torch, "compile", lambda function, dynamic: fails)
    rungs = json.loads(command(f"{ADD} --json").stdout)["rungs"]
    assert [rung["status"] for rung in rungs] == ["ok", "skipped", "ok", "skipped"]


@pytest.mark.parametrize(
    ("body", "shape", "status", "rungs"),
    [
        (RIGHT, "3x11", "ok", 4),
        (ROUNDED, "3x11", "wrong", 4),
        (UNBOUNDED, "3x11", "hazard", 4),
        (RACY, "2x64", "hazard", 4),
        (UNBOUNDED, "2x64", "ok", 4),
        (UNBOUNDED, "2x65", "crashed", 1),
        (f"if (R == 2) {ENDLESS} {RIGHT}", "2x64", "timed out", 1),
    ],
)
def test_on_a_gpu_a_cuda_file_gets_its_status(gpu, score, monkeypatch, body, shape, status, rungs):
    monkeypatch.setitem(PROBLEMS, "add-relu", replace(PROBLEMS["add-relu"], emulator_shape=(5, 11)))
    line = f"ladder add-relu --shape {shape} --timeout 0.01"
    rung, ladder = score("a.cu", KERNEL.format(body), int(status != "ok"), line)
    assert (rung["status"], len(ladder["rungs"]), bool(rung["time_s"])) == (status, rungs, status == "ok")
    assert (timed.LOST in ladder["notes"]) == (rungs == 1)
    assert any("at 5x11: a.cu:5" in note for note in ladder["notes"]) == (body == UNBOUNDED and status != "hazard")


def test_on_a_gpu_shared_memory_is_asked_for_and_too_much_is_bad_input(gpu, score, command, tmp_path):
    assert score("a.cu", KERNEL.format(RIGHT).replace("64>>>", "64, 60000>>>"), 0)[0]["status"] == "ok"
    (tmp_path / "a.cu").write_text(KERNEL.format(RIGHT).replace("64>>>", "64, 300000>>>"))
    assert "less shared memory" in command(f"{ADD} --mine a.cu", status=2).text


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        ("return (x + y).relu().numpy()", "ok", 0),
        ("out.copy_(x)", "wrong", 1),
        ("kept.append((x + y).relu()); return kept[0]", "wrong", 1),
        ("raise SystemExit(0)", "raised", 3),
        ("kept.append(1 / (2 - len(kept))); return (x + y).relu()", "raised", 3),
    ],
)
def test_on_a_gpu_a_python_file_gets_its_status(gpu, score, body, status, code):
    rung, _ = score("a.py", f"kept = []\ndef add_relu(out, x, y):\n    {body}\n", code)
    assert (rung["status"], bool(rung["time_s"])) == (status, status == "ok")


def test_an_unsuitable_gpu_or_shape_is_refused(gpu, command, monkeypatch):
    assert "too large for the GPU" in command("ladder attention --device cuda --shape 1x1x2000000x1", status=2).text
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 1))
    assert "Turing GPU or later" in command(ADD, status=2).text
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "need an NVIDIA GPU" in command(ADD.replace("cuda", "cuda:0"), status=2).text


@pytest.mark.parametrize("device_count", [0, 1])  # torch counts through NVML, which works with any driver
def test_a_driver_that_is_too_old_is_named_with_both_versions(gpu, command, monkeypatch, device_count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: device_count)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    gpu.version = 12040
    said = [command(ADD).text, no_gpu_note("T4")]
    said += [command(f"{name} --device cuda:0", status=2).text for name in ("machine", "profile", "ladder add-relu")]
    for text in said:
        assert "driver is too old (it runs CUDA 12.4, and torch was built for 13.0" in text
        assert "no GPU" not in text and "no CUDA GPU" not in text


def test_a_driver_of_the_same_major_version_is_new_enough(gpu, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    gpu.version = 12020
    assert nvidia_driver.too_old() is None


def test_a_driver_for_cuda_12_without_its_nvrtc_says_what_to_install(gpu, command, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "12.4")
    monkeypatch.setitem(toolkit.NVRTC, 12, "absent-nvrtc")
    monkeypatch.setattr(toolkit, "versions", toolkit.versions.__wrapped__)
    gpu.version = 12040
    assert "Update it, or run: pip install absent-nvrtc" in command(ADD, status=2).text
