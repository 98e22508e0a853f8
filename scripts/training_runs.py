"""The training runs in ../shared/data/planning, as arguments of `ridgeline.plan_training`."""

import re
from functools import cache

import planning_data

GPUS = {
    "H100 80GB": "H100 SXM",
    "H100": "H100 SXM",
    "H200": "H200 SXM",
    "A100": "A100 80GB SXM",
    "A100 80GB": "A100 80GB SXM",
    "A100 40GB": "A100 40GB SXM",
}
# torchtitan's H100s are Meta's own.
SLOWER_H100 = """name = "H100 at 500 W"
fp32_tflops = 67
bf16_tflops = 989
fp8_tflops = 1979
mem_bw_gbs = 2400
mem_gb = 95
sm_or_cu = 132
l2_mb = 50
lanes = 128
link_gbs_per_direction = 450
watts = 500
"""
SHARDS = {"ddp": "none", "single": "none", "megatron": "none", "zero1": "optimizer", "SHARD_GRAD_OP": "gradients"}
PLAYBOOK, GOOD_UTILISATION = "ultrascale", 20


@cache
def _slower_h100():
    (path := planning_data.SCRATCH / "h100.toml").write_text(SLOWER_H100)
    return str(path)


def _run(row):
    notes, micro_batch = row["notes"] or "", row["micro_batch"] or 1
    accumulate = row["grad_accum"] or (row["global_batch"] or 0) // (row["dp"] * micro_batch) or 1
    is_pure = row["source"] == "torchtune"
    interleave = re.search(r"interleave=(\d)", notes)
    arguments = {
        "hardware": GPUS.get(row["gpu"]) or _slower_h100(),
        "gpus": row["num_gpus"],
        "seq": row["seq_len"],
        "micro_batch": micro_batch,
        "accumulate": accumulate,
        "tp": row["tp"],
        "pp": row["pp"],
        "cp": row["cp"],
        "interleave": int(interleave[1]) if interleave else 2 if "Interleaved" in notes else 1,
        "shard": SHARDS.get(row["strategy"], "full"),
        "recompute": row["act_ckpt"]
        if row["act_ckpt"] in ("none", "full")
        else "selective"
        if row["act_ckpt"]
        else "none",
        "precision": "fp8" if "fp8" in (row["precision"] or "") else "bf16" if is_pure else "mixed",
        "lora_rank": 8 if "LoRA" in notes else None,
        "weights": "int4" if "QLoRA" in notes else None,
        "compiled": bool(row["compile"]),
        "chunked_loss": "Chunked" in notes,
    }
    family = re.match(r"mpt|nanotron-\w+|", row["model"])[0] or ("GPT" if row["source"] == "megatron" else "Llama")
    step_s = micro_batch * accumulate * row["dp"] * row["seq_len"] / (row["tok_s_gpu"] * row["num_gpus"])
    peak_bytes = row["peak_mem"] and row["peak_mem"] * 2**30  # the Playbook's GB are these too: see its optimizer state
    gpu = "A100" if "A100" in row["gpu"] else row["gpu"] if "500W" in row["gpu"] else arguments["hardware"]
    return row | {"arguments": arguments, "family": family, "gpu": gpu, "step_s": step_s, "peak_bytes": peak_bytes}


def runs():
    return [_run(row) for row in planning_data.records("training") if not (row["source"] == PLAYBOOK and row["notes"])]


def is_timed(run):
    """Most of the Playbook's layouts are poor on purpose."""
    return run["source"] != PLAYBOOK or run["mfu_pct"] > GOOD_UTILISATION
