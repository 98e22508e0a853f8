"""GPT-2 on the CUDA kernel set, against transformers in float64."""

import itertools
import json

import pytest
import torch
from gpt2.test_kernel_set import signatures
from gpt2.twins import assert_close, batch_of, kernels, logits_and_loss, step, trainer_of, twin_of

from ridgeline.gpt2 import sampling
from ridgeline.gpt2.cuda import CudaKernels
from ridgeline.gpt2.kernel_set import KernelSet
from ridgeline.gpt2.trainer import BETAS, EPS
from ridgeline.kernels.gpu.driver import Gpu
from ridgeline.kernels.gpu.launchers import Emulator

from .cases import ARCH, hazards_in

V = 11
TINY = {"vocab_size": V, "n_embd": 6, "n_head": 2, "n_layer": 1}  # the emulator's time goes with a matmul's depth


@pytest.fixture
def k():
    emulator = Emulator(ARCH)
    yield CudaKernels(emulator)
    assert hazards_in(emulator) == []


def test_the_cuda_set_is_the_whole_interface_and_no_more():
    assert signatures(CudaKernels) == signatures(KernelSet)


@pytest.mark.parametrize(
    ("B", "T", "accumulate", "settings"),
    [(2, 4, 1, {"n_layer": 2}), (1, 3, 2, {"activation_function": "gelu", "tie_word_embeddings": False})],
)
def test_a_step_has_pytorchs_loss_gradients_and_update(k, B, T, accumulate, settings):
    trainer = trainer_of(B, T, **TINY | settings)
    twin, batches = twin_of(trainer), [batch_of(B, T, vocabulary=5, seed=seed) for seed in range(accumulate)]
    for each in trainer.gradients.named.values():
        each.fill_(5)  # as the step before might leave them
    loss, norm = step(k, trainer, batches, clip=0.5, rate=1e-2, decay=0.1)

    want = sum(logits_and_loss(twin, batch)[1] for batch in batches) / accumulate
    want.backward()
    assert loss == pytest.approx(want.item(), rel=1e-6)
    for name, parameter in twin.named_parameters():
        assert_close(trainer.gradients.named[name], parameter.grad, name)
        # Adam divides by the gradient's size, which magnifies the rounding in one that should be 0.
        parameter.grad.copy_(trainer.gradients.named[name])
    assert norm == pytest.approx(torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.5).item(), rel=1e-5)
    groups = [{"params": [each], "weight_decay": 0.1 * (each.ndim > 1)} for each in twin.parameters()]
    torch.optim.AdamW(groups, lr=1e-2, betas=BETAS, eps=EPS).step()
    for name, parameter in twin.named_parameters():
        assert_close(trainer.weights.named[name], parameter, name)


def test_attentions_gradient_is_right_across_tiles(k):
    T, D = 67, 3
    generator = torch.Generator().manual_seed(0)
    qkv, dout = torch.randn(T, 3 * D, generator=generator), torch.randn(T, D, generator=generator)
    out, log_sums, dqkv = k.zeros(T, D), k.zeros(1, 1, T), k.zeros(T, 3 * D)
    k.self_attention(qkv, D**-0.5, log_sums, out)
    k.self_attention_backward(dout, qkv, out, log_sums, D**-0.5, dqkv)
    exact = qkv.double().requires_grad_()
    torch.nn.functional.scaled_dot_product_attention(*exact.split(D, 1), is_causal=True).backward(dout.double())
    assert_close(dqkv, exact.grad)


def test_a_short_batch_has_no_loss_from_its_empty_rows(k):
    trainer, batch = trainer_of(2, 3, **TINY), batch_of(1, 3, V)
    assert trainer.loss_sum(k, batch) / 3 == pytest.approx(logits_and_loss(twin_of(trainer), batch)[1].item(), rel=1e-6)
    assert not trainer.kept.logits[3:].any()


def test_sampling_from_the_cache_gives_pytorchs_logits_and_the_cpus_tokens(k):
    trainer, prompt = trainer_of(1, 4, **TINY), [3]
    tokens = sampling.continuation(k, trainer, prompt, 2, vocabulary=V, seed=[0])
    assert_close(trainer.kept.logits[:2], twin_of(trainer)(torch.tensor([prompt + tokens[:1]])).logits[0])
    assert tokens == sampling.continuation(kernels(), trainer, prompt, 2, vocabulary=V, seed=[0])


def test_both_matmuls_take_a_bias_and_add(k, gpu):
    a, b, bias = torch.arange(6.0).view(3, 2).T, torch.arange(12.0).view(4, 3).T, torch.arange(4.0)
    for each, add, biased in itertools.product((k, CudaKernels(Gpu("cuda"))), (False, True), (False, True)):
        each.matmul(a, b, out := torch.ones(2, 4), bias if biased else None, add)
        assert torch.equal(out, a @ b + bias * biased + add)


def test_the_command_trains_saves_and_resumes_through_the_driver(gpu, command, tmp_path, monkeypatch):
    monkeypatch.setattr("ridgeline.hardware.local.measure_cpu", lambda threads: None)
    monkeypatch.setattr("ridgeline.report.training.write_folder", lambda result, folder: None)
    options = "train --size 1x2x8 --batch 1 --seq 4 --warmup 0 --final-lr 1 --val-tokens 4 --sample-tokens 1 --json"
    command(f"{options} --steps 1 -o run --device cuda")
    ours = json.loads(command("train -o run --resume --steps 2 --device cuda --json").stdout)
    assert gpu.launches and gpu.state == "running"
    cpus = json.loads(command(f"{options} --steps 2").stdout)
    assert ours["losses"] == pytest.approx(cpus["losses"], rel=1e-5)
    assert ours["validation"][-1] == pytest.approx(cpus["validation"][-1], rel=1e-5)
    assert ours["samples"][-1] == cpus["samples"][-1]
    profile = ours["profile"]
    assert profile["hardware"]["kind"] == "gpu" and all(row["floor_s"] is not None for row in profile["rows"])
    assert not any("tuned already" in finding["advice"] for finding in profile["findings"])


def test_training_without_a_gpu_says_so(command, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert "There is no cuda here" in command("train --device cuda", status=2).text
    assert "none for mps" in command("train --device mps", status=2).text
