"""The command line that starts a replica."""

import shlex

from ridgeline.forecast import checkpoints
from ridgeline.forecast.loads import Replica
from ridgeline.planning.models import Model
from ridgeline.records.prediction import USABLE_MEMORY

# How each engine starts, and its flags in this order. None is a setting that it takes only in a file.
PROGRAMS = {"vllm": "vllm serve", "sglang": "python -m sglang.launch_server --model-path", "trtllm": "trtllm-serve"}
FLAGS = {
    "tp": ("--tensor-parallel-size", "--tp-size", "--tp_size"),
    "pp": ("--pipeline-parallel-size", "--pp-size", "--pp_size"),
    "dp": ("--data-parallel-size", "--enable-dp-attention --dp-size", None),
    "ep": ("--enable-expert-parallel", "--ep-size", "--ep_size"),
    "dtype": ("--dtype", "--dtype", None),
    "quantise": ("--quantization", "--quantization", None),
    "kv": ("--kv-cache-dtype", "--kv-cache-dtype", None),
    "context": ("--max-model-len", "--context-length", "--max_seq_len"),
    "sequences": ("--max-num-seqs", "--max-running-requests", "--max_batch_size"),
    "tokens": ("--max-num-batched-tokens", "--chunked-prefill-size", "--max_num_tokens"),
    "memory": ("--gpu-memory-utilization", "--mem-fraction-static", None),
    "transfer": ("--kv-transfer-config", "--disaggregation-mode", None),
}
NIXL = '{"kv_connector":"NixlConnector","kv_role":"kv_both"}'


def _context(replica: Replica, longest: int) -> int:
    """Room for requests twice as long as planned, where the model and the cache have it."""
    doubled = min(2 ** (2 * longest - 1).bit_length(), replica.model.positions or 2**62)
    return doubled if doubled > longest and replica.room(doubled) != 0 else longest


def command(model: Model, replica: Replica, engine: str, longest: int, sequences: int, role: str | None = None) -> str:
    """`sequences` are the most that run at once. `role` is prefill or decode, in a plan with two pools."""
    how, is_vllm = replica.how, engine == "vllm"
    saved = checkpoints.formats(model.quantization, model.name, is_needed=False)
    ranks = 1 if is_vllm else how.attention_ranks  # the others count data-parallel ranks within their tensor group
    values = {
        "tp": how.devices * ranks,
        "pp": how.stages > 1 and how.stages,
        "dp": how.attention_ranks > 1 and how.attention_ranks,
        "ep": how.expert_ranks > 1 and (is_vllm or how.expert_ranks),
        "dtype": how.dtype != model.dtype and {"fp16": "float16", "bf16": "bfloat16"}[how.dtype],
        "quantise": how.weights == "fp8" and not saved.weights and "fp8",
        "kv": how.kv == "fp8" and ("fp8" if is_vllm else "fp8_e4m3"),
        "context": _context(replica, longest),
        "sequences": max(1, sequences // (how.stages * (1 if engine == "sglang" else how.attention_ranks))),
        "tokens": replica.max_step_tokens * (ranks if engine == "sglang" else 1),
        "memory": replica.memory_share > USABLE_MEMORY and replica.memory_share,
        "transfer": role and (NIXL if is_vllm else role),
    }
    flags = ((FLAGS[name][list(PROGRAMS).index(engine)], value) for name, value in values.items() if value)
    words = (flag if value is True else f"{flag} {shlex.quote(str(value))}" for flag, value in flags if flag)
    return " ".join([PROGRAMS[engine], shlex.quote(model.served_as), *words]) + f"  # {role}" * bool(role)
