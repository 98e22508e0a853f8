"""Our trainer and transformers' GPT-2 in float64, with the same weights."""

from functools import cache

import msgspec
import numpy as np
import torch
import torch.nn.functional as F
from support import require
from transformers import GPT2Config, GPT2LMHeadModel

from ridgeline.gpt2.config import Config
from ridgeline.gpt2.cpu import CpuKernels
from ridgeline.gpt2.trainer import Trainer

SMALL = {"vocab_size": 67, "n_positions": 24, "n_embd": 24, "n_layer": 2, "n_head": 3}


@cache
def kernels(threads=1):
    require("cc", "gcc", "clang")
    return CpuKernels(threads)


def trainer_of(B, T, **settings):
    """No bias is 0 and no layernorm weight 1, and the matrices are large enough that attention is far from uniform."""
    trainer = Trainer(Config(**SMALL | settings), B, T, kernels().zeros)
    generator = torch.Generator().manual_seed(0)
    for name, tensor in trainer.weights.named.items():
        mean = 1.0 if tensor.ndim == 1 and name.endswith("weight") else 0.0
        tensor.normal_(mean, trainer.config.n_embd**-0.5, generator=generator)
    return trainer


def twin_of(trainer, dtype=torch.float64):
    settings = msgspec.structs.asdict(trainer.config) | {"bos_token_id": 0, "eos_token_id": 0, "use_cache": False}
    if trainer.config.scale_attn_by_inverse_layer_idx or not trainer.config.scale_attn_weights:
        settings["attn_implementation"] = "eager"  # transformers 4's fused attention ignores these
    twin = GPT2LMHeadModel(GPT2Config(**settings)).to(dtype).eval()  # which turns dropout off
    parameters = dict(twin.named_parameters())
    assert parameters.keys() == trainer.weights.named.keys()
    with torch.no_grad():
        for name, parameter in parameters.items():
            parameter.copy_(trainer.weights.named[name])
    return twin


def batch_of(B, T, vocabulary=SMALL["vocab_size"], seed=0):
    return np.random.default_rng(seed).integers(vocabulary, size=(B, T + 1), dtype=np.int32)


def logits_and_loss(twin, batch):
    tokens = torch.from_numpy(batch).long()
    logits = twin(tokens[:, :-1]).logits.flatten(0, 1)
    return logits, F.cross_entropy(logits, tokens[:, 1:].flatten())


def step(k, trainer, batches, number=1, clip=1.0, rate=1e-2, decay=0.1):
    """Gives the loss and the gradient's norm."""
    loss = trainer.find_gradients(k, batches, sum(batch[:, 1:].size for batch in batches))
    norm = trainer.norm(k, trainer.gradients)
    trainer.update(k, norm, clip=clip, rate=rate, decay=decay, step=number)
    return loss, norm


def assert_close(got, want, name="", tolerance=2e-5):
    """Against the tensor's largest element, since a small one can be the difference of large terms."""
    assert got.shape == want.shape, name
    assert (got - want).abs().max() <= tolerance * want.abs().max(), name
