"""The decoder that a GGUF file holds. Each matrix is known by its name, or there is no description."""

import re
from collections import Counter, defaultdict

from ridgeline.errors import InputError
from ridgeline.forecast.decoder import Decoder, Linear, Unaccounted, tally
from ridgeline.llm.gguf import Gguf, Weight
from ridgeline.llm.gguf_caches import Block

FLOATS = {"F32": "fp32", "F16": "fp16", "BF16": "bf16"}  # every other type is multiplied as 8-bit integers
IN_BLOCK = re.compile(r"blk\.(\d{1,9})\.(.+)")
MULTIPLIED = re.compile(
    r"""(attn_(q|k|v|qkv|kv|gate|output|output_[ab]|[qkv]_b|q_a|kv_a_mqa|kv_b|compressor_(kv|gate))
    |ffn_(gate|up|down|gate_up)(_exps|_shexp|_chexps)?|ffn_gate_inp(_shexp)?|ffn_(latent|routed)_(up|down)
    |ssm_(in|x|dt|out|alpha|beta|ba|beta_alpha|[fg]_[ab]|g)|shortconv\.(in|out)_proj
    |(time|channel)_mix_([wavg][12]|decay_w[12]|key|value|receptance|gate|output)
    |indexer\.(proj|attn_k|attn_q_b)|indexer_compressor_(kv|gate)|hc_(attn|ffn)_fn|output_hc_fn
    |per_layer_model_proj|inp_gate|proj|laurel_[lr]|altup_(router|(correct|predict)_coef|(unembd_)?proj)
    )\.weight""",
    re.VERBOSE,
)
# Looked up, applied elementwise, or a short convolution that is costed with the state.
NOT_MULTIPLIED = re.compile(
    r".*(norm|conv1d|conv\.conv|embd\.|token_types|_ape\.|tid2eid|_lerp_|_mix_first).*|ssm_[ad]|.*\.(bias|(input_)?scale)"
)
UNUSED = re.compile(r"(nextn|cls|v|a|mm)\..*|vis_.*")  # a prediction layer, a classifier, or what only images need
# Header keys that mean work or memory which has no formula here, and the most that each may be without meaning that.
UNMODELLED = {
    "num_loops": 1,
    "loop.count": 1,
    "hrm.layers_per_stack": 0,
    "metis.pass_count": 0,
    "adapters.count": 0,
    "attention.indexer.block_size": 0,
    "attention.indexer.kpool": 1,
    "attention.kv_source_layers": 0,
}


def _linear(weight: Weight, chosen: int, *, head: bool = False) -> Linear:
    k, n, stacked = (*weight.shape, 1, 1)[:3]
    # Latent attention stacks a matrix for each head, and a token goes through all of those.
    n, experts = (n, stacked) if "exps" in weight.name else (n * stacked, 1)
    dtype = FLOATS.get(weight.kind, "int8")
    return Linear(n, k, 1, experts, min(chosen, experts), head, weight.item_bytes, dtype)


def checked_head(file: Gguf) -> Weight:
    """The matrix that gives the logits. Raises InputError if the file holds no decoder."""
    named = {weight.name: weight for weight in file.weights}
    head = named.get("output.weight") or named.get("token_embd.weight")
    is_sized = 0 < file.size("block_count") <= len(file.weights) and file.size("embedding_length")
    if not (is_sized and head and len(head.shape) == 2) or file.fact("attention.causal") is False:
        family = f"{file.architecture!r:.40}"
        raise InputError(f"{file.path} holds no decoder: its architecture is {family}. Give a language model's file.")
    return head


def _is_skipped(name: str, block: Block | None, names: dict[str, Weight]) -> bool:
    """A converter writes some weights that llama.cpp never reads."""
    if UNUSED.fullmatch(name):
        return True
    return block is not None and (
        (block.borrows_cache and name.startswith(("attn_k.", "attn_v.", "attn_kv_a")))
        or (name.startswith("attn_kv_b.") and "attn_k_b.weight" in names)
        or (name.startswith("indexer") and not block.has_indexer)
    )


def describe(file: Gguf) -> Decoder:
    head, layers = checked_head(file), file.size("block_count")
    parts = defaultdict[int | None, dict[str, Weight]](dict)
    for weight in file.weights:
        match = IN_BLOCK.fullmatch(weight.name)
        parts[int(match[1]) if match else None][match[2] if match else weight.name] = weight
    # The last blocks may predict further tokens, which plain decoding never asks for.
    layers = max(0, layers - file.size("nextn_predict_layers")) or layers
    limits = UNMODELLED | ({} if file.architecture == "deepseek4" else {"attention.compress_ratios": 0})
    for key, most in limits.items():
        if any(file.size(key, layer=at) > most for at in range(layers)):
            raise Unaccounted(f"there is no formula for what {key} in its header means")

    blocks = {at: Block(file, at, layers, parts[at]) for at in range(layers)}
    linears, unused = [], Counter[str]()
    for at, weights in parts.items():
        for name, weight in weights.items():
            if at is not None and at >= layers:
                unused[f"blk.{at}"] += weight.elements
            elif _is_skipped(name, None if at is None else blocks[at], weights):
                unused[name.partition(".")[0]] += weight.elements
            elif MULTIPLIED.fullmatch(name):
                linears.append(_linear(weight, file.size("expert_used_count", layer=at or 0) or 1))
            elif weight.is_matrix and weight is not head and not NOT_MULTIPLIED.fullmatch(name):
                raise Unaccounted(f"the work of its tensor {weight.name!r:.60} is unknown")
    memories = [block.memory() for block in blocks.values()]
    return Decoder(
        parameters=sum(weight.elements for weight in file.weights),
        hidden=file.size("embedding_length"),
        layers=layers,
        positions=file.size("context_length") or None,
        linears=tally([*linears, _linear(head, 1, head=True)]),
        caches=tally(each for memory in memories for each in memory.caches),
        attention=tally(each for memory in memories for each in memory.attention),
        states=tuple(tally(each for memory in memories for each in memory.states)),
        mixing_flops=sum(memory.mixing_flops for memory in memories),
        unused=tuple(unused.most_common()),
    )
