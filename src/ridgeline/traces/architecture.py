"""A decoder's sizes, layer by layer, from its config alone. No model is built, so a trace still needs no torch."""

from typing import Annotated, Any, NamedTuple

import msgspec

from ridgeline.cost.kernel_names import least_bits
from ridgeline.errors import InputError

Size = Annotated[int, msgspec.Meta(gt=0, le=2**27)]
# The names that configs have for each size.
KEYS = {
    "hidden": "hidden_size n_embd d_model",
    "layers": "num_hidden_layers n_layer n_layers num_layers",
    "heads": "num_attention_heads n_head n_heads",
    "vocabulary": "vocab_size",
    "kv_heads": "num_key_value_heads num_kv_heads n_head_kv",
    "head_size": "head_dim",
    "width": "intermediate_size n_inner ffn_hidden_size ffn_dim",
    "experts": "num_local_experts num_experts n_routed_experts",
    "chosen": "num_experts_per_tok experts_per_token moe_topk top_k_experts",
    "expert_width": "moe_intermediate_size",
    "latent": "kv_lora_rank",
    "rotated": "qk_rope_head_dim",
    "unrotated": "qk_nope_head_dim",
    "value_size": "v_head_dim",
}
GATED = ("silu", "swish", "swiglu", "geglu")


class Sizes(msgspec.Struct, frozen=True, kw_only=True):
    hidden: Size
    layers: Size
    heads: Size
    vocabulary: Size | None = None
    kv_heads: Size | None = None
    head_size: Size | None = None
    width: Size | None = None  # of a dense MLP
    experts: Size | None = None
    chosen: Size | None = None
    expert_width: Size | None = None
    latent: Size | None = None  # what latent attention caches in place of keys and values
    rotated: Size | None = None
    unrotated: Size | None = None
    value_size: Size | None = None


class Architecture(NamedTuple):
    name: str
    sizes: Sizes
    windows: list[int | None] | None  # of each layer that attends to a cache. None if it may skip other keys too
    attending: int  # the number of those layers
    projections: int  # in an MLP: 3 if it is gated
    bits: int  # of a weight, where its kernel's name doesn't say
    shards: int | None = None  # the tensor parallel size, if the user gave it


def _windows(config: dict[str, Any], layers: int) -> list[int | None] | None:
    window = config.get("sliding_window") if config.get("use_sliding_window", True) else None
    window = window if type(window) is int and window > 0 else None
    if any(config.get(key) for key in ("index_topk", "attention_chunk_size", "compress_ratios")):
        return None
    if isinstance(kinds := config.get("layer_types"), list):
        attending = [kind for kind in kinds[:layers] if kind in ("full_attention", "sliding_attention", "attention")]
        return [window if kind == "sliding_attention" else None for kind in attending]
    return [window] * layers  # where only some slide, and the config doesn't say which, this is the least


def of_config(config: dict[str, Any], name: str) -> Architecture:
    text = config | inner if isinstance(inner := config.get("text_config"), dict) else config
    found = {size: next(filter(None, map(text.get, keys.split())), None) for size, keys in KEYS.items()}
    if missing := next((size for size in ("hidden", "layers", "heads") if not found[size]), None):
        raise InputError(f"The config of {name} has no {KEYS[missing].split()[0]}. --model takes a decoder's config.")
    found["kv_heads"] = 1 if text.get("multi_query") and not text.get("new_decoder_architecture") else found["kv_heads"]
    for size, value in found.items():
        try:
            msgspec.convert(value, Size | None)
        except msgspec.ValidationError:
            raise InputError(
                f"{KEYS[size].split()[0]} in the config of {name} must be a whole number above 0."
            ) from None
    sizes, activation = Sizes(**found), text.get("hidden_act") or text.get("hidden_activation")  # type: ignore[arg-type]
    windows, quantised = _windows(text, sizes.layers), text.get("quantization_config")
    is_gated = str(activation).strip().lower() in GATED or "gemma" in str(text.get("model_type"))
    # A scheme that isn't known may have as few as 4 bits.
    bits = (least_bits([str(quantised)]) or 4) if quantised else 16
    return Architecture(name, sizes, windows, len(windows or ()) or sizes.layers, 2 + is_gated, bits)
