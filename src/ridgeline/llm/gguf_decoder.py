"""The decoder that a GGUF file holds."""

import re
from collections import Counter

from ridgeline.errors import InputError
from ridgeline.forecast.decoder import Cache, Decoder, Linear
from ridgeline.llm.gguf import Gguf, Weight

FLOATS = {"F32": "fp32", "F16": "fp16", "BF16": "bf16"}  # every other type is multiplied as 8-bit integers
LAYER = re.compile(r"blk\.(?!.*(conv1d|conv\.conv|norm)).*\.weight")


def _linear(weight: Weight, chosen: int, *, head: bool = False) -> Linear:
    k, n, stacked = (*weight.shape, 1)[:3]
    # Latent attention stacks a matrix for each head, and a token goes through all of those.
    n, experts = (n, stacked) if "exps" in weight.name else (n * stacked, 1)
    dtype = FLOATS.get(weight.kind, "int8")
    return Linear(n, k, 1, experts, min(chosen, experts), head, weight.item_bytes, dtype)


def describe(file: Gguf) -> Decoder:
    family = file.facts.get("general.architecture")

    def fact(key: str, default: int = 0, layer: int = 0) -> int:
        value = file.facts.get(f"{family}.{key}")
        value = value[layer] if isinstance(value, list) and layer < len(value) else value
        return value if isinstance(value, int) and 0 <= value < 2**31 else default

    named = {weight.name: weight for weight in file.weights}
    matrices = [weight for weight in file.weights if LAYER.fullmatch(weight.name) and len(weight.shape) in (2, 3)]
    head = named.get("output.weight") or named.get("token_embd.weight")
    layers, hidden = min(fact("block_count"), len(matrices)), fact("embedding_length")
    if (
        not (layers and hidden and head and len(head.shape) == 2)
        or file.facts.get(f"{family}.attention.causal") is False
    ):
        raise InputError(
            f"{file.path} holds no decoder: its architecture is {family!r:.40}. Give a language model's file."
        )
    linears = [*(_linear(weight, fact("expert_used_count") or 1) for weight in matrices), _linear(head, 1, head=True)]
    caches = []
    for layer in range(layers):
        heads = fact("attention.head_count", layer=layer)
        if heads and (kv_heads := fact("attention.head_count_kv", heads, layer)):
            width = sum(fact(f"attention.{part}_length") or max(1, hidden // heads) for part in ("key", "value"))
            caches.append(Cache(1, heads, kv_heads, width, width))
    return Decoder(
        parameters=sum(weight.elements for weight in file.weights),
        hidden=hidden,
        layers=layers,
        positions=fact("context_length") or None,
        linears=[each._replace(calls=count) for each, count in Counter(linears).items()],
        caches=[each._replace(calls=count) for each, count in Counter(caches).items()],
    )
