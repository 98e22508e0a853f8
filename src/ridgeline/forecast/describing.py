"""Learns a Hugging Face decoder's structure by tracing a few tokens through it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch._subclasses.fake_tensor import maybe_get_fake_mode

from ridgeline.forecast import sizes
from ridgeline.forecast.decoder import Cache, Decoder, Linear
from ridgeline.forecast.step import Step
from ridgeline.roofline.counting import calls_in
from ridgeline.trace.calls import Call
from ridgeline.workloads import huggingface, weightless

TOKENS = 3


def is_decoder(model: Any) -> bool:
    return model.can_generate() and not model.config.is_encoder_decoder and model.main_input_name == "input_ids"


def _linears(calls: Sequence[Call]) -> list[Linear]:
    found: list[Linear] = []
    last_input = None
    for call in calls:
        if call.family != "matmul" or not call.cost:
            last_input = None if call.family in ("attention", "norm") else last_input
            continue
        [row], operands = Step.of_calls("", [call]).rows, [t for t in call.op.tensors() if t.ndim > 1]
        size, grouped = sizes.matmul(row), "grouped_mm" in call.name
        if not grouped and not any(t.ndim == 2 for t in operands[1:]):  # between activations, as in eager attention
            continue
        linear = Linear(round(size.n), size.k, 1, operands[1].shape[0] if grouped else 1, size.batch * size.m / TOKENS)
        this_input = operands[0].identity, linear._replace(n=0)
        if this_input == last_input:
            linear = linear._replace(n=linear.n + found.pop().n)
        found.append(linear)
        last_input = this_input
    if found:
        found[-1] = found[-1]._replace(head=True, chosen=1)
    return [linear._replace(calls=count) for linear, count in Counter(found).items()]


def _caches(cache: Any, config: Any) -> tuple[list[Cache], int]:
    found, state = [], 0
    for layer in getattr(cache, "layers", ()):
        keys, values = getattr(layer, "keys", None), getattr(layer, "values", None)
        if isinstance(keys, torch.Tensor) and isinstance(values, torch.Tensor) and keys.ndim == 4:
            kv_heads, width = keys.shape[1], keys.shape[3] + values.shape[3]
            heads, kept = getattr(config, "num_attention_heads", None) or kv_heads, width
            if rank := getattr(config, "kv_lora_rank", None):  # latent attention: an engine keeps only the latent
                kv_heads, kept = 1, rank + config.qk_rope_head_dim
                width = config.qk_nope_head_dim + config.qk_rope_head_dim + config.v_head_dim
            found.append(Cache(1, heads, kv_heads, width, kept, getattr(layer, "sliding_window", None)))
        states = [value for name, value in vars(layer).items() if name.endswith("states")]
        state += sum(t.numel() for t in torch.utils._pytree.tree_leaves(states) if isinstance(t, torch.Tensor))
    return [each._replace(calls=count) for each, count in Counter(found).items()], state


def describe(model: Any, name: str) -> Decoder:
    """`model` is weightless."""
    outputs: list[Any] = []
    tokens = torch.ones(1, TOKENS, dtype=torch.long)
    fake = maybe_get_fake_mode(next(model.parameters()))
    assert fake
    run = weightless.running(lambda: outputs.append(model.eval()(input_ids=tokens, use_cache=True)), fake)
    with huggingface.on_made_up_inputs(name), weightless.explaining(name), torch.no_grad():
        calls = calls_in(run)
    config = model.config.get_text_config()
    cache = next((value for value in outputs[0].values() if isinstance(value, transformers.Cache)), None)
    caches, state = _caches(cache, config)
    return Decoder(
        parameters=sum(p.numel() for p in model.parameters()),
        hidden=model.get_input_embeddings().weight.shape[1]
        if not hasattr(config, "hidden_size")
        else config.hidden_size,
        layers=max(1, len(getattr(cache, "layers", ())) or getattr(config, "num_hidden_layers", 1)),
        positions=getattr(config, "max_position_embeddings", None),
        linears=_linears(calls),
        caches=caches,
        state=state,
    )
