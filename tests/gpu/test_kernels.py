"""The GPU ladders and the trainer on a real CUDA device. What can be checked without one is in tests/gpu_kernels."""

import json
import subprocess
import sys

import pytest
import torch
from gpt2.twins import assert_close, batch_of, logits_and_loss, step, trainer_of, twin_of
from gpu_kernels.cases import AWKWARD, bench_for
from support import GPU_OPS, require_extra, require_nvrtc

from ridgeline.gpt2.cuda import CudaKernels
from ridgeline.gpt2.trainer import Trainer
from ridgeline.kernels.gpu.driver import Gpu

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
TRAIN = ("train", "--size", "2x2x64", "--warmup", 0, "--final-lr", 1, "--sample-tokens", 4, "--json")
# In the emulator's rehearsal, R isn't 4096.
ONLY_ON_THE_GPU = """// launch: k<<<cdiv(R * C, 256), 256>>>
__global__ void k(volatile float* out, const float* x, const float* y, int R, int C) {{
    const int i = blockIdx.x * 256 + threadIdx.x;
    if (i < R * C) out[i] = fmaxf(x[i] + y[i], 0);
    if (R == 4096) {}
}}
"""


@pytest.fixture(autouse=True)
def _nvrtc():
    require_nvrtc()


@pytest.mark.parametrize("op", GPU_OPS)
def test_every_rung_is_right_on_awkward_shapes(op):
    gpu = Gpu("cuda")
    for shape in AWKWARD[op]:
        bench = bench_for(op, shape, gpu)
        for entrant in map(bench.lesson, bench.problem.lessons(on_gpu=True)):
            if entrant.rung.status == "ok":
                bench.reset()
                entrant.run()
                bench.judge(entrant, None)


@pytest.mark.parametrize("op", GPU_OPS)
def test_the_default_ladder_and_its_starter_are_right_and_timed(cli, op):
    require_extra("triton", "triton")
    cli("ladder", op, "--new", "a.cu")
    rungs = json.loads(cli("ladder", op, "--mine", "a.cu", "--json").stdout)["rungs"]
    assert [(rung["name"], rung["detail"]) for rung in rungs if not rung["time_s"]] == []


@pytest.mark.parametrize("op", ["softmax", "attention"])
def test_a_python_starter_runs_on_the_gpu(cli, op):
    require_extra("triton", "triton")
    cli("ladder", op, "--device", "cuda", "--new", "a.py")
    assert "a.py is right" in cli("ladder", op, "--device", "cuda", "--mine", "a.py").stdout


@pytest.mark.parametrize(
    ("fault", "status"), [("out[1LL << 40] = 0;", "crashed"), ("while (*out < 1e9f);", "timed out")]
)
def test_a_kernel_that_takes_the_gpu_down_is_only_a_result(cli, tmp_path, fault, status):
    (tmp_path / "a.cu").write_text(ONLY_ON_THE_GPU.format(fault))
    done = cli("ladder", "add-relu", "--shape", "4096x64", "--mine", "a.cu", "--timeout", 1, "--json", status=1)
    assert [rung["status"] for rung in json.loads(done.stdout)["rungs"]] == [status]


@pytest.mark.parametrize(("T", "C", "heads"), [(9, 24, 3), (131, 134, 2), (70, 256, 1)])
def test_gradients_match_pytorchs_and_repeat_exactly(T, C, heads):
    k, host = CudaKernels(Gpu("cuda")), trainer_of(2, T, n_positions=T, n_embd=C, n_head=heads)
    twin, batch = twin_of(host), batch_of(2, T)
    logits_and_loss(twin, batch)[1].backward()
    first, second = (Trainer(host.config, 2, T, k.zeros) for _ in range(2))
    for trainer in (first, second):
        trainer.weights.flat.copy_(host.weights.flat)
        step(k, trainer, [batch])
    for name, parameter in twin.named_parameters():
        assert_close(first.gradients.named[name].cpu(), parameter.grad, name)
    assert torch.equal(first.weights.flat, second.weights.flat)


def test_a_resumed_run_has_the_cpus_losses(cli):
    cli(*TRAIN, "--steps", 3, "--device", "cuda", "-o", "run")
    ours = json.loads(cli("train", "-o", "run", "--resume", "--steps", 6, "--device", "cuda", "--json").stdout)
    assert ours["losses"] == pytest.approx(json.loads(cli(*TRAIN, "--steps", 6).stdout)["losses"], rel=1e-4)
    assert ours["profile"]["hardware"]["kind"] == "gpu"


def test_two_ranks_have_the_losses_of_a_doubled_batch(cli, tmp_path):
    options = [*map(str, TRAIN), "--steps", "3", "--device", "cuda"]
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2 -m ridgeline"
    both = subprocess.run([sys.executable, *torchrun.split(), *options], cwd=tmp_path, capture_output=True, text=True)
    assert both.returncode == 0, both.stderr
    one = json.loads(cli(*options, "--batch", 8).stdout)
    assert json.loads(both.stdout)["losses"] == pytest.approx(one["losses"], rel=1e-4)
