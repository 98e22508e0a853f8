"""Fits the GPU forecast's coefficients to ../shared/data, and writes src/ridgeline/forecast/gpu.json.

Only single kernels are fitted. The whole models in that folder are left for benchmarks/forecasts.py to check against.
"""

from functools import cache
from typing import NamedTuple

import latency
import numpy as np
import planning_data
from msgspec.structs import astuple
from scipy.optimize import least_squares

from ridgeline import store
from ridgeline.cost.residency import Access, Traffic
from ridgeline.forecast import coefficients, experts, gpu_kernels
from ridgeline.forecast.coefficients import Coefficients, Fitted
from ridgeline.forecast.collectives import Cluster, Route, collective_s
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
POWER = {"thriftier": (1.2, 1, 1.8), "clock_power": (0.5, 0.33, 1)}
MATRIX_POWER = POWER | {"gflops_a_joule": (650, 100, 5000), "scale_gain": (0.4, 0.01, 0.6)}
MATMUL = WAVE | {
    "compute_efficiency": (0.9, 0.3, 1),
    "tile_loads": (10, 0.1, 500),
    "tile_setup_depth": (64, 1, 2000),
    "depth_step_ns": (2, 0.01, 50),
    "split_us": (2, 0.1, 20),
}
ADJUSTED = {"peak_share": (0.9, 0.1, 1.5), "bandwidth_share": (0.9, 0.2, 1.2), "latency_factor": (1.3, 0.5, 8)}
QUANTISED = ADJUSTED | {"input_passes": (0.5, 0.01, 4)}
EXPERTS = {
    "peak_share": (0.7, 0.1, 1),
    "tile_rows": (32, 4, 256),
    "tile_setup_depth": (200, 1, 4000),
    "token_passes": (1, 0.01, 8),
    "depth_step_ns": (2, 0.01, 50),
    "fixed_us": (10, 1, 50),
    "overlap": (2, 1, 8),
    "memory_efficiency": (0.8, 0.3, 1),
}
COLLECTIVE = {
    "link_share": (0.75, 0.3, 1),
    "reducing_share": (0.7, 0.3, 1),
    "switch_gain": (1.15, 1, 1.7),
    "pcie_share": (0.6, 0.1, 1),
    "network_share": (0.6, 0.1, 1),
    "launch_us": (7, 1, 30),
    "hop_us": (1, 0.05, 5),
    "custom_us": (4, 1, 30),
    "custom_hop_us": (0.1, 0.01, 5),
    "network_hop_us": (15, 1, 100),
    "filling_us": (20, 1, 200),
    "filled_at_us": (20, 1, 500),
    "exchange_us": (9, 1, 30),
    "exchange_hop_us": (0.5, 0.05, 5),
    "pcie_crowding": (0.2, 0.01, 1),
    "pair_share": (0.9, 0.3, 1),
    "hopper_share": (1, 0.7, 1.25),
    "hopper_latency": (1, 0.5, 2),
}
# A class that has few GPUs of its own takes all its other terms from one that has many.
BASES = {
    "narrow matmul": "matrix matmul",
    "weight-only matmul": "matrix matmul",
    "experts": "matrix matmul",
    "narrow experts": "experts",
    "weight-only experts": "experts",
    "latent prefill": "prefill attention",
    "latent decode": "decode attention",
}
UNADJUSTED = {"peak_share": 1, "bandwidth_share": 1, "latency_factor": 1}
# aiconfigurator's formats: the arithmetic's dtype, and the bytes of a weight.
FORMATS = {
    "bfloat16": ("bf16", 2),
    "fp8": ("fp8", 1),
    "fp8_block": ("fp8", 1),
    "sq": ("int8", 1),
    "w4afp8": ("fp8", 0.52),
    "int8_wo": ("bf16", 1),
    "int4_wo": ("bf16", 0.52),
    "w4a16_mxfp4": ("bf16", 0.53),
}
EVENNESS = {"balanced": experts.EVEN, "power_law_1.01": 1.0, "power_law_1.2": 0.7}
BLOCKS = NEWER | {"fixed_us": (9, 1, 30), "block_us": (2, 0.01, 20)}
PASS = {"instructions_a_flop": (2, 0.1, 100)}
TERMS = {
    "matrix matmul": NEWER | MATMUL | MATRIX_POWER | {"flops_a_reread_byte": (5000, 50, 1e5)},
    # Short kernels seldom reach the power limit, so these bounds keep a lack of bandwidth from standing in for it.
    "vector matmul": MATMUL
    | POWER
    | {"thriftier": (1.4, 1.35, 1.8)}
    | {"flops_a_reread_byte": (500, 400, 1e4), "gflops_a_joule": (100, 20, 1000)},
    "prefill attention": BLOCKS | WAVE | {"compute_efficiency": (0.7, 0.2, 1), "tail_waves": (0.3, 0.01, 3)},
    "decode attention": BLOCKS
    | {"compute_efficiency": (0.3, 0.01, 1), "group_power": (0.2, 0.001, 1)}
    | {"split_us": (4, 0.1, 50), "split_keys": (500, 10, 1e5)},
    "elementwise": PASS,
    "row pass": PASS,
    "narrow matmul": QUANTISED,
    "weight-only matmul": QUANTISED,
    "experts": EXPERTS,
    "narrow experts": ADJUSTED | {"token_passes": EXPERTS["token_passes"]},
    "weight-only experts": {"peak_share": ADJUSTED["peak_share"]},
    "latent prefill": ADJUSTED,
    "latent decode": ADJUSTED | {"group_power": (0.3, 0.001, 1), "key_ns": (30, 1, 1000)},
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
    second: "Point | None" = None  # a kernel whose time is included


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


def _kind(row, op):
    dtype, weight_bytes = FORMATS[row["dtype"]]
    prefix = "narrow " if dtype != "bf16" else "weight-only " if weight_bytes < 2 else ""
    return prefix + op, dtype, weight_bytes


def _linear(row):
    (name, dtype, weight_bytes), m, n, k = _kind(row, "matmul"), row["m"], row["n"], row["k"]
    size = MatmulSize(1, m, n, k)
    return name, Point(row["gpu"], row["family"], dtype, weight_bytes * n * k, 2 * m * (n + k), size, row["latency_us"])


def _experts(row):
    name, dtype, weight_bytes = _kind(row, "experts")
    routing = row["tokens"], row["topk"], row["experts"], row["ep"], EVENNESS[row["distribution"]]
    touched, rows = map(float, experts.busiest_rank(*routing))
    if row["distribution"] == "balanced":  # in turn, not at random
        rows = max(1, row["tokens"] * row["topk"] / row["ep"])
        touched = min(rows, row["experts"] / row["ep"])

    def product(n, k, second=None):
        size, stored = MatmulSize(touched, rows / touched, n, k), touched * n * k * weight_bytes
        return Point(
            row["gpu"], row["family"], dtype, stored, 2 * rows * (n + k), size, row["latency_us"], False, second
        )

    inner, is_gated = row["inter"] / row["tp"], row["inter"] not in (1856, 2688)  # Nemotron's have no gate
    return name, product((1 + is_gated) * inner, row["hidden"], product(row["hidden"], inner))


def _latent(row):
    batch, heads, length = row["batch"], row["heads"], row["isl"]
    if row["op"] == "prefill":
        size = AttentionSize(batch * heads, 1, length, length, (length + 1) / 2, 320)
        stored, fresh = 0, 2 * 2 * batch * heads * length * 320
    else:
        size = AttentionSize(batch, heads, 1, row["step"] + 1, row["step"] + 1, 1088)
        stored, fresh = batch * size.keys * 576 * (1 if row["kv_dtype"] == "fp8" else 2), 2 * batch * heads * 1088
    return f"latent {row['op']}", Point(row["gpu"], row["family"], "bf16", stored, fresh, size, row["latency_us"])


POINT_OF = {"gemm_quant": _linear, "moe": _experts, "mla": _latent}


def waits_for_its_host(row):
    """These series take 60 to 340 µs however small they are, so they weren't replayed from a graph."""
    return row["engine"] == "vllm" and ("heads" in row or ("m" in row and row["dtype"] == "fp8_block"))


@cache
def points():
    found = {name: [] for name in TERMS}
    for file, make in POINT_OF.items():
        for name, point in (make(row) for row in planning_data.kernels(file) if not waits_for_its_host(row)):
            found.get(name, []).append(point)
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


def kernel_us(name, chosen):
    """A function of the terms that gives these points' times."""
    devices = Device(*np.array([_device(point.gpu, point.dtype) for point in chosen], float).T)
    size = np.array([point.size for point in chosen])
    if size.dtype == object:
        size = type(size[0])(*np.array([astuple(each) for each in size], float).T)
    touched = np.array([Traffic(point.stored, point.fresh, point.stored).accesses() for point in chosen], float)
    accesses = [Access(*columns) for columns in touched.transpose(1, 2, 0)]
    second = kernel_us(name, [point.second for point in chosen]) if chosen[0].second else lambda c: 0
    return lambda c: 1e6 * gpu_kernels.FORMULAS[name](c, devices, accesses, size) + second(c)


def collective_us(rows):
    def route(row):
        cluster = Cluster.of(choice.resolve(row["gpu"]), row["gpus_per_node"])
        return cluster.route(row["op"].replace("alltoall", "all_to_all"), row["num_gpus"])

    routes = Route(*map(np.array, zip(*map(route, rows), strict=True)))
    nbytes, custom = np.array([row["bytes"] for row in rows]), np.array([row["impl"] != "nccl" for row in rows])
    return lambda c: 1e6 * collective_s(c, routes, nbytes, custom)


def fit_terms(terms, ratios, gpus, families, given=None):
    """`ratios` gives predicted over measured times, for some terms. Those in `given` are kept."""
    guess, least, most = np.log(list(terms.values())).T
    gpus, families, weights = np.array(gpus), np.array(families), np.ones(len(gpus))
    for family in set(families):  # siblings share one vote
        weights[families == family] = len(set(gpus[families == family])) ** -0.5

    def named(x):
        return (given or {}) | dict(zip(terms, np.exp(x), strict=True))

    def residuals(x):
        return np.concatenate([(ratios(named(x)) - 1) * weights, PULL * np.sqrt(len(gpus)) * (x - guess)])

    best = named(least_squares(residuals, guess, bounds=(least, most), loss="soft_l1", f_scale=0.1, ftol=1e-3).x)
    errors = np.log(ratios(best))
    whole = np.quantile(np.abs(errors), 0.8)
    # A family that was in the fit has pulled it closer, by about 1 / n.
    offsets = np.array([np.median(errors[families == family]) for family in set(families)])
    shared = NORMAL_80 * np.sqrt(np.mean(offsets**2))
    own = np.sqrt(max(whole**2 - shared**2, (whole / 2) ** 2))
    fitted = {term: float(f"{value:.4g}") for term, value in best.items()}
    return Fitted(fitted, round(float(shared) * len(offsets) / max(1, len(offsets) - 1), 3), round(float(own), 3))


def _absent(leaving_out, families):
    return leaving_out if leaving_out in families else None


@cache
def _fit_class(name, leaving_out, issue_us):
    """With `issue_us` None, that is fitted too."""
    chosen = [point for point in points()[name] if leaving_out not in (point.family, point.gpu)]
    terms = TERMS[name] if name in BASES else COMMON | TERMS[name]
    terms = terms | ({"issue_us": (15, 1, 50)} if issue_us is None else {})
    given = UNADJUSTED | fit_class(BASES[name], leaving_out).terms if name in BASES else {}
    if name == "prefill attention":
        given = {term: fit_class("matrix matmul", leaving_out).terms[term] for term in MATRIX_POWER}
    gpus, families, *_, times_us, eager, _ = zip(*chosen, strict=True)
    formula, times_us, eager = kernel_us(name, chosen), np.array(times_us), np.array(eager)
    return fit_terms(
        terms, lambda c: (formula(c) + eager * c.get("issue_us", issue_us)) / times_us, gpus, families, given
    )


def fit_class(name, leaving_out=None):
    """`leaving_out` is a family of GPUs. The small fp32 products show what issuing an op costs."""
    issue_us = None if name == "vector matmul" else 0
    if issue_us is not None and any(point.eager for point in points()[name]):
        issue_us = fit_class("vector matmul", leaving_out).terms["issue_us"]
    seen = {
        point.family
        for each in (name, BASES.get(name, name), "matrix matmul" if "experts" in name else name)
        for point in points()[each]
    }
    return _fit_class(name, _absent(leaving_out, seen), issue_us)


def has_poor_links(row):
    """Beyond a pair, the L40S box gets 1 GB/s. Between its nodes, Vidur's A100 cluster gets 8 GB/s."""
    most = {"l40s": 2, "a100_dgx": row["gpus_per_node"]}.get(row["system"])
    return bool(most) and row["num_gpus"] > most


@cache
def fit_collectives(leaving_out=None):
    rows = [row for row in planning_data.kernels("collectives") if leaving_out not in (row["family"], row["gpu"])]
    rows = [row for row in rows if not has_poor_links(row)]
    formula, times_us = collective_us(rows), np.array([row["latency_us"] for row in rows])
    return fit_terms(
        COLLECTIVE, lambda c: formula(c) / times_us, *([row[key] for row in rows] for key in ("gpu", "family"))
    )


def fit(leaving_out=None):
    classes = {name: fit_class(name, leaving_out) for name in TERMS} | {"collective": fit_collectives(leaving_out)}
    return Coefficients(SOURCE, classes["vector matmul"].terms["issue_us"], VIEW_US, classes)


if __name__ == "__main__":
    store.write(coefficients.FOLDER / "gpu.json", store.to_json(fit()))
