"""What a kernel's name shows: its part in a model, and the number formats that it works in."""

import re
from collections.abc import Iterable
from functools import lru_cache

from ridgeline.records.profile import Role

# The first that fits. These are the names in torch, cuBLAS, cuDNN, CUTLASS, ROCm's libraries, FlashAttention,
# FlashInfer, TensorRT-LLM, vLLM, SGLang, Transformer Engine and Liger.
ROLES: dict[Role, str] = {
    "collective": r"[nr]ccl|nvshmem|deep_ep|userbuffers|cross_device_reduce|quickreduce"
    r"|(?<![a-z])all_?(?:reduce|gather|to_?all)|reduce_?scatter",
    "KV cache": r"(?:reshape|concat)_and_cache|(?:store|set|write|append)_?(?:mla_|paged)?kv|copy_blocks",
    "experts": r"moe|expert|matmul_ogs|grouped_?(?:gemm|mm)|groupproblem|^bmm_.*_t\d+x\d+|routing|bitmatrix"
    r"|topk_?gating|topk_(?:forward|softmax)|grouped_topk|finalize_matmul",
    "rotary": r"rotary|(?<!p)rope",
    "attention": r"attention|attn|fmha|flash_?(?:fwd|bwd|mla)|flash::|sdpa|(?<![a-z])(?:mha|mla|xqa)(?![a-z])"
    r"|batch(?:prefill|decode)|mergestates?|reduce_segments|^_?(?:fwd|bwd)_(?:grouped_)?kernel|^bwd_(?:kernel|pre)",
    "norm": r"(?:rms|layer|batch|group|l2)_?norm|(?<![a-z])(?:ln|bn)_(?:fw|bw)|gammabeta|rowwisemoments",
    "convolution": r"conv(?!ert)|[dw]grad|fprop|winograd|igemm|scudnn|im2col|col2im",
    "GEMM": r"gemm|gemv|matmul|^cijk_|nvjet|marlin|machete|scaled_mm|splitk|wvsplt",
    "loss": r"cross_?entropy|nll_loss|kl_?div|jsd_kernel",
    "softmax": r"softmax",
    "activation": r"_and_mul|swi_?glu|geglu|gated_act|silu|gelu|relu",
    "quantisation": r"quant|cast_transpose|fp8_cast",
    "optimizer": r"adam|lamb(?!da)|sgd|multi_tensor",
    "sampling": r"sampl|top_?[kp]|multinomial",
    "copy": r"^mem(?:cpy|set)|copy|transpose|catarray|gather|scatter|index",
    "reduction": r"reduce",
    "elementwise": r"elementwise|element_mul",
}
_PATTERNS = {role: re.compile(pattern, re.IGNORECASE) for role, pattern in ROLES.items()}
# Inductor names a kernel for every op that it touches, the one that it only feeds included.
INDUCTOR = re.compile(r"(?:triton_(poi|for|red|per)|cpp)_fused")
# Among the kernels of experts or of a GEMM, those that only prepare or finish the product.
ASSISTS = re.compile(
    r"routing|bitmatrix|topk|finalize|align|sort|sum|permute|quantize|splitkreduce|postgsu|memset|memcpy", re.IGNORECASE
)
_BITS = (
    (4, r"fp4|e2m1|int4|w4a|u4b8|marlin|machete|awq|gptq"),
    (8, r"fp8(?!KVCacheDataType\)0)|e4m3|e5m2|float8|_f8|int8|w8a|_i8|nvjet_(?:sm\d+_)?qq"),
    (16, r"_BBS_|_HHS_|nvjet_(?:sm\d+_)?[th]s|s16816|gemm_b?f16b?f16"),
)


def function_of(name: str) -> str:
    """A C++ kernel's own name. Its template arguments can mention anything."""
    return re.split(r"[<(]", name[:2000].replace("(anonymous namespace)", "").rpartition("::type ")[2], maxsplit=1)[0]


@lru_cache(4096)
def role_of(name: str) -> Role | None:
    if fused := INDUCTOR.match(name):
        reduces = fused[1] in ("red", "per")
        return "norm" if reduces and re.search("norm|rsqrt", name) else "reduction" if reduces else "elementwise"
    texts = function_of(name), name[:2000]  # CUTLASS runs everything as Kernel<...>
    return next((role for text in texts for role, pattern in _PATTERNS.items() if pattern.search(text)), None)


def role_among(op: str, kernels: Iterable[str]) -> Role | None:
    """An op's own name says more than its kernels', of which the one with the most particular part counts."""
    shown = set(map(role_of, kernels))
    return role_of(op) or next((role for role in ROLES if role in shown), None)


def least_bits(names: Iterable[str]) -> int | None:
    """Of the narrowest operand that the names mention."""
    text = " ".join(names)
    return next((bits for bits, pattern in _BITS if re.search(pattern, text, re.IGNORECASE)), None)


def widens_weights(names: Iterable[str]) -> bool:
    """Whether narrow weights are multiplied in 16 bits."""
    return bool(
        re.search(r"b?f(?:p)?16x(?:mx)?fp[48]|w[48]a16|marlin|machete|awq|gptq", " ".join(names), re.IGNORECASE)
    )
