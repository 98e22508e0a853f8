"""A GPT-2's shape, under the names that Hugging Face's config.json gives it."""

import re
from typing import Annotated, Any

import msgspec

from ridgeline import units
from ridgeline.errors import InputError

GPT2_VOCABULARY, GPT2_POSITIONS = 50257, 1024
SIZES = {"tiny": (3, 4, 96), "124m": (12, 12, 768), "355m": (24, 16, 1024), "774m": (36, 20, 1280)}
SIZES["1558m"] = (48, 25, 1600)
TANH_GELUS = ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_accurate", "gelu_python_tanh")
EXACT_GELUS = ("gelu", "gelu_python")
MAX_LAYERS, MAX_LENGTH = 1000, 2**24
Length = Annotated[int, msgspec.Meta(ge=1, le=MAX_LENGTH)]
# transformers accepts these for the keys on the right.
ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}


class Config(msgspec.Struct, frozen=True, kw_only=True):
    """The defaults are transformers' own, which a file may leave out."""

    vocab_size: Length = GPT2_VOCABULARY
    n_positions: Length = GPT2_POSITIONS
    n_embd: Length = 768
    n_layer: Annotated[int, msgspec.Meta(ge=1, le=MAX_LAYERS)] = 12
    n_head: Length = 12
    n_inner: Length | None = None
    activation_function: str = "gelu_new"
    layer_norm_epsilon: Annotated[float, msgspec.Meta(ge=0, le=1e6)] = 1e-5
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    tie_word_embeddings: bool = True

    @property
    def hidden(self) -> int:
        return self.n_inner or 4 * self.n_embd

    @property
    def tanh_gelu(self) -> bool:
        return self.activation_function in TANH_GELUS

    def attention_scale(self, layer: int) -> float:
        scale: float = (self.n_embd / self.n_head) ** -0.5 if self.scale_attn_weights else 1.0
        return scale / (layer + 1) if self.scale_attn_by_inverse_layer_idx else scale


def parse(document: dict[str, Any], name: str) -> Config:
    if (kind := document.get("model_type", "gpt2")) != "gpt2":
        raise InputError(f"{name} is a {kind!r:.40} model. train takes the GPT-2 family, as in openai-community/gpt2.")
    if document.get("add_cross_attention"):
        raise InputError(f"{name} has cross-attention, and train takes only decoders that stand alone.")
    try:
        config = msgspec.convert(document | {ALIASES[key]: document[key] for key in ALIASES if key in document}, Config)
    except msgspec.ValidationError as error:
        raise InputError(f"The config.json of {name} is wrong: {error}.") from None
    if config.activation_function not in TANH_GELUS + EXACT_GELUS:
        raise InputError(f"{name} uses {config.activation_function!r:.40}, and train has kernels only for GELU.")
    if config.n_embd % config.n_head:
        raise InputError(f"{name} has {config.n_embd} channels, which {config.n_head} heads can't share equally.")
    return config


def from_scratch(size: str, vocabulary: int, seq: int, end_of_text: int | None) -> dict[str, Any]:
    """The config.json of a new model. It has GPT-2's context at one of GPT-2's sizes, and else only `seq`."""
    size = size.strip().lower()
    typed = re.fullmatch(r"(\d{1,8})\s*[x,]\s*(\d{1,8})\s*[x,]\s*(\d{1,8})", size)
    layers, heads, channels = map(int, typed.groups()) if typed else SIZES.get(size, (0, 0, 0))
    if not (0 < layers <= MAX_LAYERS and 0 < heads <= MAX_LENGTH and 0 < channels <= MAX_LENGTH):
        names = units.listing([name.replace("m", "M") for name in SIZES], "or")
        raise InputError(f"--size takes {names}, or layers, heads and channels as in 6x6x384, not {size!r:.40}.")
    positions = seq if typed or size == "tiny" else max(seq, GPT2_POSITIONS)
    config = Config(vocab_size=vocabulary, n_positions=positions, n_embd=channels, n_layer=layers, n_head=heads)
    extras = {"model_type": "gpt2", "bos_token_id": end_of_text, "eos_token_id": end_of_text}
    return msgspec.structs.asdict(config) | extras | {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
