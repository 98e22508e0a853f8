import itertools
from collections import Counter

import pytest
import torch
from support import PAPER_CPU

import ridgeline
from ridgeline import timing
from ridgeline.gpt2.kernel_set import KernelSet
from ridgeline.gpt2.profiling import Recorder
from ridgeline.records import BETWEEN_OPS, COLLECTIVE

from .twins import batch_of, kernels, logits_and_loss, step, trainer_of, twin_of

B, T, C, V, L = 2, 9, 24, 67, 2
KERNELS = {name for name in vars(KernelSet) if not name.startswith("_")} - {"zeros"}


@pytest.fixture(autouse=True)
def _every_kernel_takes_a_second(monkeypatch):
    monkeypatch.setattr(timing, "clock", map(float, itertools.count()).__next__)


def recorded(steps_s=(1000.0,), batches=1, **settings):
    trainer = trainer_of(B, T, **settings)
    recorder = Recorder(kernels(), trainer)
    for step_s in steps_s:
        step(recorder.kernels, trainer, [batch_of(B, T)] * batches)
        recorder.end_step(step_s)
    return recorder, trainer


def kernel_rows(recorder):
    return [row for row in recorder.profile("small", PAPER_CPU).rows if row.op != BETWEEN_OPS]


def test_every_kernel_has_a_costed_row():
    rows = kernel_rows(recorded()[0])
    assert {row.op for row in rows} == {f"ridgeline::{name}" for name in KERNELS}
    for row in rows:
        assert row.bytes > 0 and row.floor_s > 0 and (row.flops > 0 or row.op == "ridgeline::clear"), row
        assert row.time_s == pytest.approx(row.calls)


@pytest.mark.parametrize("tied", [True, False])
def test_kernels_are_placed_in_their_modules_and_phases(tied):
    want = Counter()

    def place(module, forward, backward=""):
        for phase, names in (("forward", forward), ("backward", backward)):
            want.update((module, phase, name) for name in names.split())

    place("transformer.wte", "embedding", "embedding_backward")
    for block in (f"transformer.h.{i}" for i in range(L)):
        place(block, "residual residual")
        place(f"{block}.attn", "self_attention", "self_attention_backward")
        place(f"{block}.mlp", "gelu", "gelu_backward")
        for norm in ("ln_1", "ln_2"):
            place(f"{block}.{norm}", "layernorm", "layernorm_backward")
        for linear in ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"):
            place(f"{block}.{linear}", "matmul", "bias_backward matmul matmul")
    place("transformer.ln_f", "layernorm", "layernorm_backward")
    place("lm_head", "matmul cross_entropy", "matmul matmul")
    place("AdamW", "", "clear " * (2 if tied else 3))
    want.update(("AdamW", "optimizer", name) for name in ("squared_norm", "adamw", "adamw"))

    got = Counter()
    for row in kernel_rows(recorded(tie_word_embeddings=tied)[0]):
        for layer in row.layers or [row]:
            got[layer.module, row.phase, row.op.removeprefix("ridgeline::")] += layer.calls
    assert got == want


@pytest.mark.parametrize("batches", [1, 2])
def test_matmul_flops_are_the_closed_forms_and_pytorchs(batches):
    recorder, trainer = recorded(batches=batches)
    profile, twin = recorder.profile("small", PAPER_CPU), twin_of(trainer, torch.float32)
    forward = 2 * B * T * (L * 12 * C * C + V * C) + L * 4 * B * C * T * (T + 1) // 2
    assert profile.matmul_flops == batches * 3 * forward
    assert ridgeline.count(lambda: logits_and_loss(twin, batch_of(B, T))[1].backward()).matmul_flops == 3 * forward
    assert recorder.flops == profile.flops


def test_bytes_are_the_compulsory_traffic():
    recorder, trainer = recorded()
    floats = Counter()
    for row in kernel_rows(recorder):
        floats[row.op.removeprefix("ridgeline::")] += row.bytes / 4
    R, weights = B * T, trainer.weights.flat.numel()
    assert floats["adamw"] == 7 * weights
    assert floats["squared_norm"] == weights + 1
    assert floats["cross_entropy"] == 2 * R * V + 2 * R
    assert floats["embedding"] == R + 2 * R * C + T * C
    assert floats["gelu_backward"] == L * 3 * R * 4 * C
    assert floats["self_attention"] == L * (4 * R * C + 3 * R)
    assert floats["layernorm_backward"] == (2 * L + 1) * (3 * R * C + 5 * C) + 2 * L * R * C


def test_the_first_step_counts_only_until_there_is_another():
    assert recorded(steps_s=())[0].profile("small", PAPER_CPU) is None
    alone = recorded(steps_s=[5000.0])[0].profile("small", PAPER_CPU)
    later = recorded(steps_s=[5000.0, 1000.0, 1200.0])[0].profile("small", PAPER_CPU)
    assert (alone.wall_s, later.wall_s) == (5000, 1100)
    assert [any("only one step" in note for note in each.notes) for each in (alone, later)] == [True, False]
    assert sum(row.time_s for row in later.rows) == pytest.approx(1100)


def test_a_collective_has_a_time_and_no_floor():
    trainer = trainer_of(B, T)
    recorder = Recorder(kernels(), trainer)
    for _ in range(2):
        trainer.find_gradients(recorder.kernels, [batch_of(B, T)], B * T)
        with recorder.collective("gloo:all_reduce", trainer.gradients.flat):
            timing.clock()
        recorder.end_step(1000.0)
    [row] = [row for row in kernel_rows(recorder) if row.family == COLLECTIVE]
    assert (row.op, row.calls, row.time_s, row.floor_s) == ("gloo:all_reduce", 1, pytest.approx(2), None)
