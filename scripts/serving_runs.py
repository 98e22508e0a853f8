"""The serving runs in ../shared/data/planning, as arguments of `ridgeline.plan_serving`."""

import planning_data

# The sources don't say which A100: Argonne's have 40 GB, and TensorRT-LLM's batches need 80.
GPUS = {"GH200": "GH200 96GB", "RTX PRO 6000": "RTX PRO 6000 Server"}
FAMILIES = {
    "gpt-oss": "gpt-oss",
    "deepseek": "DeepSeek and Kimi",
    "kimi": "DeepSeek and Kimi",
    "glm": "GLM",
    "qwen3.5": "Qwen3.5",
    "qwen3": "Qwen3",
    "qwen2": "Qwen2",
    "llama": "Llama",
    "mistral": "Mistral",
    "gpt-j": "GPT-J",
    "falcon": "Falcon",
}
ALL_AT_ONCE = 100_000  # users, for a run that queues every request


def _run(row):
    a100 = "A100 40GB SXM" if row["source"] == "argonne" else "A100 80GB SXM"
    gpu, ranks = a100 if row["gpu"] == "A100" else GPUS.get(row["gpu"], row["gpu"]), row["attn_dp"] or 1
    arguments = {
        "hardware": gpu,
        "input_tokens": round(row["input_len"]),
        "output_tokens": round(row["output_len"]),
        "concurrency": row["concurrency"] or row["batch"] or ALL_AT_ONCE,
        "tp": row["tp"],
        "dp": ranks,
        "ep": row["ep"] or 1,
        "weights": row["weight_dtype"],
        "kv": row["kv_dtype"],
        "engine": row["engine"],
    }
    family = next(name for word, name in FAMILIES.items() if word in row["model"].lower())
    return row | {"gpu": gpu, "family": family, "arguments": arguments}


def runs(*sources, flags=None):
    rows = planning_data.records("serving")
    return [
        _run(row) for row in rows if row["source"] in sources and row["flags"] == flags and row["tp"] and row["pp"] == 1
    ]


def closed_loop():
    return runs("aic_dump", "aic_nvidia")


def static_batches():
    return runs("trtllm_0.9")


def argonne():
    """Its vLLM is from before that engine was rewritten."""
    return [run for run in runs("argonne") if run["engine"] == "trtllm"]


def pools():
    """With separate prefill and decode pools. Only those that say how many replicas decode."""
    found = []
    for row in planning_data.records("serving_disagg"):
        tp, dp, ep = (row[f"decode_{name}_size"] or 1 for name in ("tp", "attention_dp", "moe_ep"))
        if (
            not row["wip"]
            and (tp * dp) % ep == 0
            and 16 % tp == 0
            and 128 % ep == 0
            and row["decode_num_workers"]
            and row["concurrency"]
        ):
            run = _run(row | {"tp": tp, "attn_dp": dp, "ep": ep, "kv_dtype": None})
            run["arguments"] |= {"disaggregate": True, "replicas": row["decode_num_workers"]}
            found.append(run)
    return found
