"""Fits the CPU forecast's coefficients to profiles taken on this machine, and writes src/ridgeline/forecast/cpu.json.

Run nothing else meanwhile. The models have random weights, and benchmarks/cpu_forecast.py checks on others.
"""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

import ridgeline
from ridgeline import store
from ridgeline.cost import floors, residency
from ridgeline.forecast import coefficients, cpu
from ridgeline.forecast.coefficients import Coefficients, Fitted
from ridgeline.records import BETWEEN_OPS

LLAMA = {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"], "hidden_size": 896, "intermediate_size": 4864}
LLAMA |= {"num_hidden_layers": 6, "num_attention_heads": 14, "num_key_value_heads": 2, "vocab_size": 32000}
OPT = {"model_type": "opt", "architectures": ["OPTForCausalLM"], "num_hidden_layers": 6, "vocab_size": 20000}
RUNS = [
    (None, ""),
    (None, "--mode train --batch 2"),
    (None, "--seq 2048"),
    (LLAMA, "--seq 48"),
    (LLAMA, "--mode decode --seq 512"),
    (OPT, "--seq 200"),
    (OPT, "--mode decode --batch 2"),
    ({"model_type": "distilbert"}, "--mode train --seq 96"),
    (
        {"model_type": "resnet", "layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]},
        "--batch 2",
    ),
    ({"model_type": "regnet", "depths": [1, 2, 4, 1]}, ""),
    ({"model_type": "wav2vec2", "num_hidden_layers": 3}, ""),
    (None, "--batch 24"),
]
# Judged, because the fit sees one CPU: how far another's libraries may stray from its own measured ceilings.
DEVICE_ERROR = 0.3
GUESS, PULL = np.log([2, 10, 1.3, 3]), 0.03  # the pull settles a term that the rows say nothing about


def profiles(folder):
    for at, (config, options) in enumerate(RUNS):
        if not (saved := folder / f"{at}.profile.json").exists():
            (path := folder / f"{at}.json").write_text(json.dumps(config))
            command = [sys.executable, "-m", "ridgeline", "profile", *[path] * bool(config), *options.split()]
            subprocess.run([*command, "-o", saved], check=True, stdout=subprocess.DEVNULL)
        yield ridgeline.load(saved)


def _fit_class(name, columns, tiny_s):
    *terms, times_s, shares = columns
    most = np.log([100, 100, 10 if name in cpu.PACKED else 2, 10])

    def errors(x):
        c = dict(zip(cpu.Terms._fields, np.exp(x), strict=True))
        return np.log((cpu.time_of(name, c, cpu.Terms(*terms)) + tiny_s) / times_s)

    def residuals(x):
        return np.concatenate([np.expm1(errors(x)) * np.sqrt(shares / shares.sum()), PULL * (x - GUESS)])

    best = least_squares(residuals, GUESS, bounds=(np.zeros(len(most)), most)).x
    spread = np.quantile(np.abs(errors(best)), 0.8, weights=shares, method="inverted_cdf")
    fitted = {term: float(f"{value:.3g}") for term, value in zip(cpu.Terms._fields, np.exp(best), strict=True)}
    return Fitted(fitted, DEVICE_ERROR, round(float(spread), 3))


def fit(found):
    """Each row counts as its share of its model's time."""
    rows = [row for profile in found for row in profile.rows if row.op != BETWEEN_OPS]
    between = [row.time_s for profile in found for row in profile.rows if row.op == BETWEEN_OPS]
    between_s = np.median([gap / sum(row.calls for row in each.rows) for gap, each in zip(between, found, strict=True)])
    tiny_s = np.quantile([row.time_s / row.calls for row in rows if row.family == "view"], 0.25)

    # A shared machine drifts. Each profile is scaled to the speed at which its gauge ran in the faster ones.
    usual = np.quantile([np.median(p.gauges["compute"]) / p.hardware.peak_flops["fp32"] for p in found], 0.9)
    points = defaultdict(list)
    for profile in found:
        pace = np.median(profile.gauges["compute"]) / profile.hardware.peak_flops["fp32"] / usual
        working = [row for row in profile.rows if row.bytes]
        for row, traffic in zip(working, residency.traffic_of_step(working), strict=True):
            terms = cpu.terms_of(row, traffic, floors.group_floor(row, traffic, profile.hardware), profile.hardware)
            points[cpu.class_of(row)].append((*terms, pace * row.time_s / row.calls, row.time_s / profile.wall_s))
    classes = {name: _fit_class(name, np.array(each).T, tiny_s) for name, each in sorted(points.items())}
    source = (
        f"Fitted to profiles on {found[0].hardware.title}, with torch {found[0].hardware.system.versions['torch']}."
    )
    return Coefficients(source, *(round(float(s) * 1e6, 1) for s in (tiny_s + between_s, tiny_s)), classes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:  # name a folder to keep the profiles in
        fitted = fit(list(profiles(Path(sys.argv[1] if sys.argv[1:] else scratch))))
    store.write(coefficients.FOLDER / "cpu.json", store.to_json(fitted))
