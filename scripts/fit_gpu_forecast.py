"""Fits the GPU forecast's coefficients to ../shared/data/latency, and writes src/ridgeline/forecast/gpu.json.

Only single kernels are fitted. The whole models in that folder are left for benchmarks/forecasts.py to check against.
"""

from functools import cache
from typing import NamedTuple

import latency
import numpy as np
from msgspec.structs import astuple
from scipy.optimize import least_squares

from ridgeline import store
from ridgeline.cost.residency import Access, Traffic
from ridgeline.forecast import coefficients, gpu_kernels
from ridgeline.forecast.coefficients import Coefficients, Fitted
from ridgeline.forecast.gpu_kernels import Device
from ridgeline.hardware import choice
from ridgeline.records.contractions import AttentionSize, MatmulSize

SOURCE = "Fitted to latencies from NeuSight (sitar-lab), aiconfigurator (ai-dynamo) and Vidur (microsoft)."
MAX_POINTS = 4000  # of a class, drawn at random
PULL = 0.005  # towards the first guess, which settles a term that the data says nothing about
VIEW_US = 2.0  # judged: the data has no views
NORMAL_80 = 1.2816

# A term's first guess, its least and its most.
COMMON = {
    "fixed_us": (3, 0.5, 30),
    "overlap": (2, 1, 8),
    "memory_efficiency": (0.8, 0.3, 1),
    "cache_share": (0.2, 0.01, 1),
    "cache_saving": (0.5, 0.01, 0.9),
}
NEWER, WAVE = {"newer": (0.8, 0.3, 1)}, {"last_wave": (0.5, 0.01, 1)}
MATMUL = WAVE | {
    "compute_efficiency": (0.9, 0.3, 1),
    "tile_loads": (10, 0.1, 500),
    "tile_setup_depth": (64, 1, 2000),
    "depth_step_ns": (2, 0.01, 50),
    "split_us": (2, 0.1, 20),
}
BLOCKS = NEWER | {"fixed_us": (9, 1, 30), "block_us": (2, 0.01, 20)}
PASS = {"instructions_a_flop": (2, 0.1, 100)}
TERMS = {
    "matrix matmul": NEWER | MATMUL | {"flops_a_reread_byte": (1500, 50, 1e5)},
    "vector matmul": MATMUL | {"flops_a_reread_byte": (100, 5, 1e4)},
    "prefill attention": BLOCKS | WAVE | {"compute_efficiency": (0.7, 0.2, 1), "tail_waves": (0.3, 0.01, 3)},
    "decode attention": BLOCKS
    | {"compute_efficiency": (0.3, 0.01, 1), "group_power": (0.2, 0.001, 1)}
    | {"split_us": (4, 0.1, 50), "split_keys": (500, 10, 1e5)},
    "elementwise": PASS,
    "row pass": PASS,
}
FORMULAS = {
    "matrix matmul": gpu_kernels.matmul_s,
    "vector matmul": gpu_kernels.matmul_s,
    "prefill attention": gpu_kernels.prefill_s,
    "decode attention": gpu_kernels.decode_s,
    "elementwise": gpu_kernels.pass_s,
    "row pass": gpu_kernels.pass_s,
}
FLOPS_AN_ELEMENT = {"ln": 7, "softmax": 5, "gelu": 5}  # as the cost rules count them


class Point(NamedTuple):
    gpu: str
    family: str
    dtype: str
    stored: float
    fresh: float
    size: MatmulSize | AttentionSize | float  # a pass has only its FLOPs
    time_us: float
    eager: bool = False  # then the time includes issuing the op


def _product(row, dtype, batch, m, n, k, time_us, eager=False):
    item = 4 if dtype == "fp32" else 2
    second, rest = item * batch * n * k, item * batch * m * (n + k)
    stored = second if batch == 1 else 0
    size = MatmulSize(batch, m, n, k)
    return Point(row["gpu"], row["family"], dtype, stored, second + rest - stored, size, time_us, eager)


def _attention(row, queries, keys, seen):
    groups, group, width = row["batch"] * row["kv_heads"], row["q_heads"] / row["kv_heads"], 2 * row["head_dim"]
    cache_bytes, rest = 2 * groups * keys * width, 2 * groups * group * queries * width
    stored = cache_bytes if keys > queries else 0
    size = AttentionSize(groups, group, queries, keys, seen, width)
    return Point(row["gpu"], row["family"], "bf16", stored, cache_bytes + rest - stored, size, row["latency_us"])


def _pass(row, dtype, elements, operands, op, time_us, eager=False):
    nbytes, flops = elements * operands * (4 if dtype == "fp32" else 2), elements * FLOPS_AN_ELEMENT.get(op, 1)
    return Point(row["gpu"], row["family"], dtype, 0, nbytes, flops, time_us, eager)


@cache
def points():
    found = {name: [] for name in TERMS}
    for row in latency.records("aic_gemm_bf16"):
        found["matrix matmul"].append(_product(row, "bf16", 1, row["m"], row["n"], row["k"], row["latency_us"]))
    for row in latency.records("aic_attn_prefill_bf16"):
        found["prefill attention"].append(_attention(row, row["seq"], row["seq"], (row["seq"] + 1) / 2))
    for row in latency.records("aic_attn_decode_bf16"):
        found["decode attention"].append(_attention(row, 1, row["past_tokens"] + 1, row["past_tokens"] + 1))
    for row in latency.records("neusight_ops"):
        op, (b, m, n, k) = row["op"], (row[key] for key in "bmnk")
        if op in ("linear", "bmm"):
            b, m = (1, b * m) if op == "linear" else (b, m)
            found["vector matmul"].append(_product(row, "fp32", b, m, n, k, row["latency_us"], eager=True))
        else:
            operands = 3 if op in ("add", "mul", "div", "pow") else 2
            name = "row pass" if op in ("ln", "softmax") else "elementwise"
            found[name].append(_pass(row, "fp32", m * n, operands, op, row["latency_us"], eager=True))
    for row in latency.records("vidur_layer_fp16"):  # the only small passes
        elements = row["num_tokens"] * row["n_embd"]
        found["elementwise"].append(_pass(row, "fp16", elements, 3, "add", row["add_us"]))
        found["row pass"].append(_pass(row, "fp16", elements, 2, "ln", row["input_layernorm_us"]))
    return {name: latency.sample(each, MAX_POINTS) for name, each in found.items()}


@cache
def _device(gpu, dtype):
    return Device.of(choice.resolve(gpu), dtype)


@cache
def _fit_class(name, leaving_out, issue_us):
    """With `issue_us` None, that is fitted too."""
    chosen = [point for point in points()[name] if point.family != leaving_out]
    terms = COMMON | TERMS[name] | ({"issue_us": (15, 1, 50)} if issue_us is None else {})
    guess, least, most = np.log(list(terms.values())).T
    gpus, families, _, _, _, size, times_us, eager = map(np.array, zip(*chosen, strict=True))
    devices = Device(*np.array([_device(point.gpu, point.dtype) for point in chosen], float).T)
    if size.dtype == object:
        size = type(size[0])(*np.array([astuple(each) for each in size], float).T)
    touched = np.array([Traffic(point.stored, point.fresh, point.stored).accesses() for point in chosen], float)
    accesses = [Access(*columns) for columns in touched.transpose(1, 2, 0)]
    weights = np.ones(len(chosen))
    for family in set(families):  # siblings share one vote
        weights[families == family] = len(set(gpus[families == family])) ** -0.5

    def ratios(x):
        c = dict(zip(terms, np.exp(x), strict=True))
        kernel_us = 1e6 * FORMULAS[name](c, devices, accesses, size)
        return (kernel_us + eager * c.get("issue_us", issue_us)) / times_us

    def residuals(x):
        return np.concatenate([(ratios(x) - 1) * weights, PULL * np.sqrt(len(chosen)) * (x - guess)])

    best = least_squares(residuals, guess, bounds=(least, most), loss="soft_l1", f_scale=0.1, ftol=1e-4).x
    errors = np.log(ratios(best))
    whole = np.quantile(np.abs(errors), 0.8)
    # A family that was in the fit has pulled it closer, by about 1 / n.
    offsets = np.array([np.median(errors[families == family]) for family in set(families)])
    shared = NORMAL_80 * np.sqrt(np.mean(offsets**2))
    own = np.sqrt(max(whole**2 - shared**2, (whole / 2) ** 2))
    fitted = {term: float(f"{value:.4g}") for term, value in zip(terms, np.exp(best), strict=True)}
    return Fitted(fitted, round(float(shared) * len(offsets) / (len(offsets) - 1), 3), round(float(own), 3))


def fit(leaving_out=None):
    """`leaving_out` is a family of GPUs. The small fp32 products show what issuing an op costs."""

    def fitted(name, issue_us):
        absent = all(point.family != leaving_out for point in points()[name])
        return _fit_class(name, None if absent else leaving_out, issue_us)

    classes = {"vector matmul": fitted("vector matmul", None)}
    issue_us = classes["vector matmul"].terms["issue_us"]
    for name in [name for name in TERMS if name not in classes]:
        classes[name] = fitted(name, issue_us if any(point.eager for point in points()[name]) else 0)
    return Coefficients(SOURCE, issue_us, VIEW_US, classes)


if __name__ == "__main__":
    store.write(coefficients.FOLDER / "gpu.json", store.to_json(fit()))
