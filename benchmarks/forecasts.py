"""The GPU forecast's mean absolute error, through `ridgeline.predict`, on GPUs that were left out of its fit.

python benchmarks/forecasts.py [kernels] [models] [layers] [traced]
"""

import json
import sys
from collections import defaultdict
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from harness import Scorecard
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional as F

import ridgeline
from ridgeline.forecast import coefficients

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
import fit_gpu_forecast
import latency

POINTS = 2800  # of each kernel file, drawn at random: 400 a GPU
FAKE = FakeTensorMode()
fitted_without = cache(fit_gpu_forecast.fit)


@contextmanager
def leaving_out(family):
    load = coefficients.load
    with mock.patch.object(coefficients, "load", lambda kind: fitted_without(family) if kind == "gpu" else load(kind)):
        yield


def fake(*shape, dtype=torch.float32):
    with FAKE:
        return torch.empty(shape, dtype=dtype)


def score(card, name, cases, target=None, *, launch, covers=True):
    """`cases` yields a row, a function and the measured seconds."""
    errors, inside, floors = defaultdict(list), defaultdict(list), []
    for row, fn, measured_s in cases:
        with leaving_out(row["family"]):
            found = ridgeline.predict(fn, hardware=row["gpu"], launch=launch)
        errors[row["gpu"]].append(found.time_s / measured_s - 1)
        floors.append(abs(found.floor_s / measured_s - 1))
        inside[row["gpu"]].append(found.low_s <= measured_s <= found.high_s)
    held = np.concatenate(list(inside.values()))
    error, share = np.abs(np.concatenate(list(errors.values()))).mean(), np.mean(held)
    text = f"{error:.1%} on {len(held)} points, where the floor's is {np.mean(floors):.0%}"
    card.add(f"{name} ({target:.0%})", text, error <= target) if target else card.inform(name, text)
    card.inform(
        "  by GPU, with its bias and its share in the interval",
        ", ".join(f"{g} {np.abs(e).mean():.0%} {np.mean(e):+.0%} {np.mean(inside[g]):.0%}" for g, e in errors.items()),
    )
    if target:
        card.add("  within the 80% interval (70 to 90%)", f"{share:.0%}", 0.7 <= share <= 0.9)
    else:
        card.inform("  within the 80% interval", f"{share:.0%}")


def gemm(row):
    half = partial(fake, dtype=torch.bfloat16)
    return partial(F.linear, half(row["m"], row["k"]), half(row["n"], row["k"]))


def attention(row):
    queries, keys = (row["seq"],) * 2 if "seq" in row else (1, row["past_tokens"] + 1)
    heads = (row["q_heads"], queries), (row["kv_heads"], keys), (row["kv_heads"], keys)
    q, k, v = (fake(row["batch"], *sizes, row["head_dim"], dtype=torch.bfloat16) for sizes in heads)
    return partial(F.scaled_dot_product_attention, q, k, v, is_causal="seq" in row, enable_gqa=True)


def kernels(card):
    for name, file, make, target in (
        ("bf16 GEMM", "aic_gemm_bf16", gemm, 0.15),
        ("prefill attention", "aic_attn_prefill_bf16", attention, 0.2),
        ("decode attention", "aic_attn_decode_bf16", attention, 0.24),
    ):
        rows = latency.sample(latency.records(file), POINTS, seed=1)
        score(card, name, ((row, make(row), row["latency_us"] * 1e-6) for row in rows), target, launch="graph")


def listed_op(op, b, m, n, k):
    """One of NeuSight's op list. `mem` moves n elements, half in and half out."""
    if op == "linear":
        return partial(F.linear, fake(b * m, k), fake(n, k), fake(n))
    if op == "bmm":
        return partial(torch.bmm, fake(b, m, k), fake(b, k, n))
    if op == "mem":
        return fake(max(1, n // 2)).clone
    x = fake(m, n)
    if op in ("add", "mul", "div", "pow") or op.removesuffix("u") in ("add", "mul", "div", "pow"):
        return partial(getattr(torch, op[:3]), x, 3.0 if op.endswith("u") else fake(m, n))
    others = {"ln": partial(F.layer_norm, x, (n,), fake(n), fake(n)), "softmax": partial(F.softmax, x, -1)}
    return others.get(op) or partial(getattr(F, op), x)


def models(card):
    lists = defaultdict(list)
    for row in latency.records("neusight_e2e_oplists"):
        lists[row["model"], row["mode"], row["seq"], row["batch"]] += [
            listed_op(*(row[key] for key in ("op", "b", "m", "n", "k")))
        ] * row["count"]

    def replay(row):
        for op in lists[row["model"], row["mode"], row["seq"], row["batch"]]:
            op()

    rows = latency.records("neusight_e2e")
    cases = ((row, partial(replay, row), row["measured_ms"] / 1e3) for row in rows)
    score(card, "whole models, from op lists", cases, 0.1, launch="eager")
    theirs = np.mean([abs(row["neusight_pred_ms"] / row["measured_ms"] - 1) for row in rows])
    card.inform("  NeuSight's own predictions", f"{theirs:.1%}")


def layers(card):
    """Another source's measurements of 16-bit matmuls, none of which is in any fit."""

    def projections(row):
        m, C, hidden = row["num_tokens"], row["n_embd"], row["n_expanded_embd"]
        for n, k in (C + 2 * C // row["n_head"] * row["n_kv_head"], C), (C, C), (2 * hidden, C), (C, hidden):
            F.linear(fake(m, k, dtype=torch.float16), fake(n, k, dtype=torch.float16))

    parts = "attn_pre_proj_us", "attn_post_proj_us", "mlp_up_proj_us", "mlp_down_proj_us"
    rows = latency.sample(latency.records("vidur_layer_fp16"), 600)
    cases = ((row, partial(projections, row), sum(row[part] for part in parts) * 1e-6) for row in rows)
    score(card, "a decoder layer's fp16 matmuls", cases, launch="graph")


def traced(card):
    """As NeuSight ran them: eager attention, no optimizer, and BERT with a classifier for its head."""
    import transformers

    transformers.logging.set_verbosity_error()
    configs = json.loads((latency.FOLDER / "neusight_model_configs.json").read_text())

    @cache
    def built(name):
        config = transformers.AutoConfig.for_model(**configs[name], attn_implementation="eager", use_cache=False)
        kind = transformers.BertForSequenceClassification if name == "bert_large" else transformers.AutoModelForCausalLM
        with FakeTensorMode(allow_non_fake_inputs=True):
            return kind(config) if name == "bert_large" else kind.from_config(config)

    def run(row):
        model = built(row["model"]).train(row["mode"] == "train")
        with torch.set_grad_enabled(model.training):
            logits = model(torch.ones(row["batch"], row["seq"], dtype=torch.long)).logits
            if model.training:
                logits.sum().backward()
                model.zero_grad()

    rows = latency.records("neusight_e2e")
    routed = [row for row in rows if row["model"] == "switchxl4"]
    cases = (
        (row, partial(run, row), row["measured_ms"] / 1e3) for row in rows if row not in routed if built(row["model"])
    )
    score(card, "whole models, traced from their configs", cases, launch="eager")
    card.inform("  left out", f"{len(routed)} points of Switch, whose routing can't be traced without data")


PARTS = {"kernels": kernels, "models": models, "layers": layers, "traced": traced}

if __name__ == "__main__":
    card = Scorecard()
    for part in sys.argv[1:] or PARTS:
        PARTS[part](card)
    card.finish()
