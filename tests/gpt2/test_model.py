import math

import pytest
import torch

from ridgeline.gpt2 import model
from ridgeline.gpt2.config import Config
from ridgeline.gpt2.trainer import BETAS, EPS, Trainer, bytes_needed

from .twins import SMALL, assert_close, batch_of, kernels, logits_and_loss, step, trainer_of, twin_of

CASES = {
    "tied": (2, 24, {}),
    "untied": (2, 24, {"tie_word_embeddings": False}),
    "exact GELU": (2, 9, {"activation_function": "gelu"}),
    "own MLP width": (2, 9, {"n_inner": 37}),
    "scaled by layer": (2, 9, {"scale_attn_by_inverse_layer_idx": True, "n_layer": 3}),
    "unscaled": (2, 9, {"scale_attn_weights": False}),
    "large epsilon": (2, 9, {"layer_norm_epsilon": 0.1}),
    "odd sizes": (3, 7, {"n_embd": 35, "n_head": 5, "vocab_size": 131, "n_positions": 11}),
    "a channel a head": (2, 5, {"n_embd": 7, "n_head": 7, "n_inner": 1}),
    "one position": (3, 1, {}),
    "one token": (1, 1, {}),
    "several blocks of keys": (2, 211, {"n_positions": 256, "n_embd": 134, "n_head": 2, "n_layer": 1}),
}


def assert_same_gradients(trainer, twin):
    for name, parameter in twin.named_parameters():
        assert_close(trainer.gradients.named[name], parameter.grad, name)


@pytest.mark.parametrize(("B", "T", "settings"), CASES.values(), ids=CASES)
def test_logits_loss_and_gradients_match_transformers(B, T, settings):
    k, trainer = kernels(), trainer_of(B, T, **settings)
    twin, batch = twin_of(trainer), batch_of(B, T, trainer.config.vocab_size)
    logits, loss = logits_and_loss(twin, batch)
    loss.backward()
    trainer.find_gradients(k, [batch_of(B, T, seed=1)], B * T)  # nothing of an earlier step may remain

    assert trainer.find_gradients(k, [batch], B * T) == pytest.approx(loss.item(), rel=1e-6)
    assert_same_gradients(trainer, twin)
    model.forward(k, trainer.config, trainer.weights, trainer.kept)
    assert_close(trainer.kept.logits, logits)


@pytest.mark.parametrize("tied", [True, False])
def test_accumulation_equals_the_larger_batch(tied):
    trainer, batch = trainer_of(2, 9, tie_word_embeddings=tied), batch_of(6, 9)
    twin = twin_of(trainer)
    _, loss = logits_and_loss(twin, batch)
    loss.backward()
    assert trainer.find_gradients(kernels(), [batch[:2], batch[2:4], batch[4:]], 54) == pytest.approx(loss.item())
    assert_same_gradients(trainer, twin)


def test_a_short_batch_counts_only_its_own_sequences():
    trainer, batch = trainer_of(3, 9), batch_of(2, 9)
    twin = twin_of(trainer)
    _, loss = logits_and_loss(twin, batch)
    loss.backward()
    trainer.loss_sum(kernels(), batch_of(3, 9, seed=1))
    assert trainer.loss_sum(kernels(), batch) == pytest.approx(18 * loss.item())
    trainer.find_gradients(kernels(), [batch], 18)
    assert_same_gradients(trainer, twin)


@pytest.mark.parametrize(("clip", "tied"), [(0.5, True), (100.0, False), (0.0, True)])
def test_ten_steps_match_torchs_adamw(clip, tied):
    trainer = trainer_of(2, 9, tie_word_embeddings=tied)
    twin = twin_of(trainer)
    groups = [
        {"params": [p for p in twin.parameters() if p.ndim == ndim], "weight_decay": decay}
        for ndim, decay in ((2, 0.1), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=BETAS, eps=EPS)
    for number in range(1, 11):
        batch, rate = batch_of(2, 9, seed=number), 1e-3 * number
        optimizer.zero_grad()
        _, loss = logits_and_loss(twin, batch)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(twin.parameters(), clip or math.inf)
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        assert 0.5 < norm < 100
        got = step(kernels(), trainer, [batch], number, clip=clip, rate=rate)
        assert got == pytest.approx((loss.item(), norm.item()), rel=1e-4)

    for name, parameter in twin.named_parameters():
        got, want = trainer.weights.named[name], parameter.detach()
        if name.endswith("c_attn.bias"):  # the keys' has no effect, so its gradient is rounding, which Adam magnifies
            got, want = got.view(3, -1)[::2], want.view(3, -1)[::2]
        assert_close(got, want, name, tolerance=2e-4)


def test_results_are_the_same_bits_on_any_number_of_threads():
    def trained(threads):
        trainer = trainer_of(3, 139, n_positions=139, n_embd=138, n_layer=1, vocab_size=523)
        batches = [batch_of(3, 139, 523, seed) for seed in range(2)]
        return [step(kernels(threads), trainer, batches, number) for number in (1, 2)], trainer.weights.flat

    figures, weights = trained(1)
    for threads in (2, 3, 4):
        other_figures, other_weights = trained(threads)
        assert other_figures == figures
        assert torch.equal(other_weights, weights)


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize("activation", ["gelu", "gelu_new"])
@pytest.mark.parametrize("T", [1, 24])
def test_any_non_finite_weight_shows_in_the_loss_and_the_norm(value, activation, T):
    k, trainer, batch = kernels(), trainer_of(2, T, activation_function=activation), batch_of(2, T)
    for name, tensor in trainer.weights.named.items():
        for at in (0, tensor.shape[-1] // 2, tensor.shape[-1] - 1):  # a query's, a key's and a value's
            sound = tensor.view(-1)[at].item()
            tensor.view(-1)[at] = value
            loss = trainer.find_gradients(k, [batch], 2 * T)
            # An infinite weight can send a score or a logit to minus infinity, which is no fault in a loss.
            assert not math.isfinite(loss) or value == math.inf, (name, at)
            assert not math.isfinite(trainer.norm(k, trainer.gradients)), (name, at)
            tensor.view(-1)[at] = sound
    assert all(map(math.isfinite, step(k, trainer, [batch])))


def test_a_new_model_is_seeded_and_starts_near_the_uniform_loss():
    first, second, other = (Trainer(Config(**SMALL), 2, 24, kernels().zeros) for _ in range(3))
    for trainer, seed in ((first, 1), (second, 1), (other, 2)):
        trainer.weights.initialise(seed)
    assert torch.equal(first.weights.flat, second.weights.flat)
    assert not torch.equal(first.weights.flat, other.weights.flat)
    block = first.weights.blocks[0]
    assert (block.ln_1.weight == 1).all() and not block.ln_1.bias.any() and not block.qkv.bias.any()
    assert (block.mlp_in.weight.std(), block.mlp_out.weight.std()) == pytest.approx((0.02, 0.01), rel=0.1)
    assert first.loss_sum(kernels(), batch_of(2, 24)) / 48 == pytest.approx(math.log(67), rel=0.02)


def test_bytes_needed_is_what_gets_allocated():
    buffers = []

    def zeros(*shape, **named):
        buffers.append(torch.zeros(shape, **named))
        return buffers[-1]

    Trainer(Config(**SMALL), 3, 7, zeros)
    assert bytes_needed(Config(**SMALL), 3, 7) == sum(buffer.nbytes for buffer in buffers)
    assert bytes_needed(Config(vocab_size=2**24), 2**40, 1024) >= 2**62
