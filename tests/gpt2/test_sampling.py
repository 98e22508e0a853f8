import math

import pytest
import torch

from ridgeline.gpt2 import model, sampling

from .twins import assert_close, batch_of, kernels, logits_and_loss, step, trainer_of, twin_of


def sample(trainer, prompt, count, vocabulary=67, seed=0):
    return sampling.continuation(kernels(), trainer, prompt, count, vocabulary=vocabulary, seed=[seed])


def test_position_by_position_gives_the_logits_of_a_whole_pass():
    trainer, batch = trainer_of(2, 24, scale_attn_by_inverse_layer_idx=True), batch_of(1, 24)
    for t in range(24):
        position = trainer.kept.at(t)
        position.tokens.fill_(batch[0, t])
        model.forward(kernels(), trainer.config, trainer.weights, position)
    assert_close(trainer.kept.logits[:24], logits_and_loss(twin_of(trainer), batch)[0])


@pytest.mark.parametrize(
    ("T", "prompt_length", "contexts"),
    [
        (6, 2, [2, 3, 4, 5, 6, 3, 4, 5, 6, 3]),
        (5, 5, [5, 3, 4, 5, 3]),
        (4, 9, [4, 2, 3, 4, 2]),
        (1, 2, [1, 1, 1]),
    ],
)
def test_each_token_comes_from_its_context_across_restarts(T, prompt_length, contexts, monkeypatch):
    monkeypatch.setattr(sampling, "CHOICES", 1)
    trainer, tokens = trainer_of(2, T, tie_word_embeddings=False), batch_of(1, prompt_length - 1)[0].tolist()
    twin, prompt = twin_of(trainer), list(tokens)
    for count, context in enumerate(contexts, 1):
        logits = twin(torch.tensor([tokens[-context:]])).logits[0]
        tokens.append(logits[-1].argmax().item())
        assert prompt + sample(trainer, prompt, count) == tokens
        assert_close(trainer.kept.logits[:context], logits)


def test_draws_follow_the_softmax_of_the_likeliest(monkeypatch):
    monkeypatch.setattr(sampling, "CHOICES", 3)
    trainer = trainer_of(1, 8, n_layer=1, tie_word_embeddings=False)
    trainer.weights.ln_f.weight.zero_()
    trainer.weights.ln_f.bias.zero_()[0] = 1  # so the logits are always the head's first column
    trainer.weights.head[:, 0] = -1
    trainer.weights.head[[5, 9, 2, 66], 0] = torch.tensor([1.5, 0.5, 0.0, 9.0])
    draws = sample(trainer, [0], 1000, vocabulary=66)
    assert set(draws) == {5, 9, 2}
    shares = (torch.tensor([1.5, 0.5, 0.0]) / sampling.TEMPERATURE).softmax(0)
    assert [draws.count(token) / 1000 for token in (5, 9, 2)] == pytest.approx(shares.tolist(), abs=0.04)


def test_the_seed_decides_the_text():
    trainer = trainer_of(1, 8)
    assert sample(trainer, [1], 12) == sample(trainer, [1], 12) != sample(trainer, [1], 12, seed=1)


def test_a_diverged_model_still_gives_tokens_in_the_vocabulary():
    trainer = trainer_of(1, 8)
    trainer.weights.flat.fill_(math.nan)
    assert set(sample(trainer, [1], 12)) <= set(range(67))


def test_sampling_leaves_training_as_it_was():
    trainers = trainer_of(2, 9), trainer_of(2, 9)
    sample(trainers[0], [1, 2], 12)
    for trainer in trainers:
        step(kernels(), trainer, [batch_of(2, 9)])
    assert torch.equal(trainers[0].weights.flat, trainers[1].weights.flat)
