"""The mean absolute error of plans on public runs, with each family of models and then each GPU left out of the fit.

python benchmarks/plans.py [serving] [unseen] [logs] [training] [kernels] [vision] [traces] [speed]

Serving and training go through `ridgeline.plan_serving` and `ridgeline.plan_training`. The kernels' own coefficients,
which they weigh, stay as they ship. `unseen` and `logs` are runs that no fit uses.
"""

import os
import sys
import tempfile
import time
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from harness import Scorecard, measure

import ridgeline
from ridgeline import tables
from ridgeline.forecast import coefficients, predicting
from ridgeline.forecast.step import Step
from ridgeline.hardware import choice

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
import fit_engines
import fit_gpu_forecast
import fit_training
import planning_data
import serving_runs
import training_runs

KEYS = {"family": "each family out", "gpu": "each GPU out"}
fitted = cache(lambda script, key, value: script.fit(key, value))


class Case(NamedTuple):
    gpu: str
    measured: float
    predicted: float
    low: float | None = None
    high: float | None = None


def error_of(cases):
    return np.mean([abs(case.predicted / case.measured - 1) for case in cases])


def score(card, name, cases, target=None):
    median = np.median([abs(case.predicted / case.measured - 1) for case in cases])
    text = f"{error_of(cases):.1%} on {len(cases):,} points, median {median:.1%}"
    card.add(f"{name} ({target:.0%})", text, error_of(cases) <= target) if target else card.inform(name, text)
    if cases[0].low is not None:
        held = defaultdict(list)
        for case in cases:
            held[case.gpu].append(case.low <= case.measured <= case.high)
        share, (least, gpu) = (
            np.mean(np.concatenate(list(held.values()))),
            min((np.mean(v), g) for g, v in held.items()),
        )
        text, is_met = (
            f"{share:.0%}; least on {gpu}, {least:.0%} of {len(held[gpu])}",
            0.7 <= share <= 0.9 and least >= 0.5,
        )
        card.add("  in the 80% interval", text, is_met) if target else card.inform("  in the 80% interval", text)


def planned(plan, script, runs, key=None):
    """Each run with its plan, from coefficients that never saw its family or its GPU."""
    for run in runs:
        terms = fitted(script, key, run[key]) if key else None
        with mock.patch.object(coefficients, "calibrated", (lambda _, t=terms: t) if key else coefficients.calibrated):
            yield run, plan(planning_data.config_path(run["model"]), **run["arguments"])[0]


def served(runs, key=None):
    return list(planned(ridgeline.plan_serving, fit_engines, runs, key))


def latencies(pairs, name):
    bounds = (f"{name}_s", f"{name}_low_s", f"{name}_high_s")
    return [Case(run["gpu"], run[f"{name}_ms"] / 1e3, *(getattr(plan, key) for key in bounds)) for run, plan in pairs]


def rates(pairs):
    return [Case(run["gpu"], run["output_tok_s"], plan.tokens_per_s) for run, plan in pairs if run["output_tok_s"]]


def serving(card):
    for key, label in KEYS.items():
        pairs = served(serving_runs.closed_loop(), key)
        score(card, f"time a token, {label}", latencies(pairs, "tpot"), 0.15)
        possible = [(run, plan) for run, plan in pairs if run["tpot_ms"] / 1e3 >= plan.tpot_floor_s]
        score(card, "  without runs that beat their floor", [Case(*case[:3]) for case in latencies(possible, "tpot")])
        score(card, f"first token, {label}", latencies(pairs, "ttft"), 0.25)
        score(card, f"static batches, {label}", rates(served(serving_runs.static_batches(), key)), 0.15)


def unseen(card):
    pairs = served(serving_runs.runs("aic_nvidia", flags="dtype_unstated"))
    score(card, "Llama 8B on H100s: time a token", latencies(pairs, "tpot"))
    score(card, "Llama 8B on H100s: first token", latencies(pairs, "ttft"))
    score(
        card,
        "TensorRT-LLM 1.0's highest throughput",
        rates(served(serving_runs.runs("trtllm_1.0", flags="transcribed"))),
    )
    score(card, "separate pools: time a token", latencies(served(serving_runs.pools()), "tpot"))


def logs(card):
    cases = []
    for run in serving_runs.runs("llmservingsim", flags="variable_lengths"):
        requests = [
            r
            for r in planning_data.records("serving_requests")
            if r["model"] == run["model"] and r["gpu"] in run["gpu"]
        ]
        columns = "arrival_s", "input_len", "output_len"
        (path := planning_data.SCRATCH / "log.csv").write_bytes(
            tables.to_csv([columns, *([r[c] for c in columns] for r in requests)])
        )
        given = {key: run["arguments"][key] for key in ("hardware", "tp", "dp", "ep", "weights", "kv")}
        limits = {"replicas": 1, "max_sequences": run["batch"], "max_step_tokens": 2048}
        [plan] = ridgeline.plan_serving(planning_data.config_path(run["model"]), requests=path, **given, **limits)
        real = np.quantile([r["last_token_s"] - r["queued_s"] for r in requests], (0.5, 0.9))
        ours = plan.replayed["latency_s"]
        cases += [Case(run["gpu"], real[0], ours.median), Case(run["gpu"], real[1], ours.p90)]
        card.inform(
            f"{run['model']} on {run['gpu']}",
            f"median {ours.median:.1f} s for {real[0]:.1f}, p90 {ours.p90:.1f} s for {real[1]:.1f}",
        )
    score(card, "request logs: median and p90 latency", cases, 0.2)


def training(card):
    for key, label in KEYS.items():
        pairs = list(planned(ridgeline.plan_training, fit_training, training_runs.runs(), key))
        steps, clusters = defaultdict(list), defaultdict(list)
        for run, plan in pairs:
            is_playbook = run["source"] == training_runs.PLAYBOOK
            if training_runs.is_timed(run):
                steps[is_playbook].append(
                    Case(run["gpu"], run["step_s"], plan.step_s, plan.step_low_s, plan.step_high_s)
                )
            if is_playbook:
                clusters[run["model"], run["num_gpus"]].append((run, plan))
        score(card, f"training step, {label}", steps[False], 0.08)
        score(card, f"the Playbook's step, {label}", steps[True], 0.2)
        regrets = [
            min(group, key=lambda pair: (not pair[1].fits, pair[1].step_s))[0]["step_s"]
            / min(run["step_s"] for run, _ in group)
            for group in clusters.values()
            if any(training_runs.is_timed(run) for run, _ in group)
        ]
        near = sum(regret <= 1.1 for regret in regrets)
        card.add(
            "  our first choice within 10% of its best",
            f"{near} of {len(regrets)}, median {np.median(regrets):.2f}x",
            near == len(regrets),
        )
        score(
            card,
            f"peak memory, {label}",
            [Case(r["gpu"], r["peak_bytes"], p.memory_bytes) for r, p in pairs if r["peak_bytes"]],
            0.12,
        )
        beaten = sum(min(run["step_s"], plan.step_s) < plan.floor_s for run, plan in pairs)
        card.add("runs or plans that beat their floor", str(beaten), not beaten)


def kernels(card):
    """No public function takes these, so they go through the formulas that plans use."""
    rows = planning_data.kernels("collectives")
    cases = defaultdict(list)
    for gpu in dict.fromkeys(row["gpu"] for row in rows):
        own = [row for row in rows if row["gpu"] == gpu]
        for row, time_us in zip(
            own, fit_gpu_forecast.collective_us(own)(fit_gpu_forecast.fit_collectives(gpu).terms), strict=True
        ):
            cases[fit_gpu_forecast.has_poor_links(row)].append(Case(gpu, row["latency_us"], time_us))
    score(card, "collectives, each GPU out", cases[False] + cases[True], 0.2)
    score(card, "  without two clusters' poor links", cases[False])
    for label, file in ("quantised products", "gemm_quant"), ("experts", "moe"), ("latent attention", "mla"):
        groups, cases = defaultdict(list), defaultdict(list)
        for row in planning_data.kernels(file):
            name, point = fit_gpu_forecast.POINT_OF[file](row)
            groups[name, point.family, fit_gpu_forecast.waits_for_its_host(row)].append(point)
        for (name, family, is_eager), points in groups.items():
            if name in fit_gpu_forecast.TERMS:
                times_us = fit_gpu_forecast.kernel_us(name, points)(fit_gpu_forecast.fit_class(name, family).terms)
                cases[is_eager] += [Case(p.gpu, p.time_us, us) for p, us in zip(points, times_us, strict=True)]
        score(card, f"{label}, each GPU out", cases[False] + cases[True], 0.2)
        if cases[True]:
            score(card, "  without series that wait for their host", cases[False])


def vision(card):
    """`ridgeline.predict` in its two halves, so that a model is traced once."""
    import fit_torch_forecast
    import vision_models

    for key, label in KEYS.items():
        cases = []
        for run in vision_models.runs():
            with fit_torch_forecast.using(fit_torch_forecast.fit(run[key])):
                found = predicting.forecast(vision_models.traced(run), choice.resolve(run["gpu"]), "eager")
            cases.append(Case(run["gpu"], run["step_ms"] / 1e3, found.time_s, found.low_s, found.high_s))
        score(card, f"vision models, {label}", cases, 0.2)


def traces(card):
    import fit_torch_forecast

    cases = []
    for name, family in fit_torch_forecast.TRACES.items():
        if name.endswith("infer"):
            profile = fit_torch_forecast.trace(name)
            with fit_torch_forecast.using(fit_torch_forecast.fit(family)):
                found = predicting.forecast(Step.of_profile(profile), profile.hardware, "graph")
            cases.append(Case(profile.hardware.name, profile.kernel_s, found.time_s))
            card.inform(
                name,
                " to ".join(f"{time_s / profile.kernel_s:.2f}" for time_s in (found.low_s, found.time_s, found.high_s)),
            )
    score(card, "inference traces, each family out", cases, 0.15)


def speed(card):
    load = "--input-tokens", 2000, "--output-tokens", 300, "--rate", 20, "--ttft-s", 1
    for model in "meta-llama/Llama-3.1-70B", "deepseek-ai/DeepSeek-R1":
        path = planning_data.config_path(model)
        for verb, options in ("serve", load), ("train", ("--gpus", 512, "--seq", 4096)):
            with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, RIDGELINE_CACHE=empty):
                time_s, peak = measure([sys.executable, "-m", "ridgeline", "plan", verb, path, *options])
            card.add(
                f"plan {verb} {model}, cold, on every GPU (30 s, 2 GB)",
                f"{time_s:.1f} s, {peak / 1e9:.2f} GB",
                time_s < 30 and peak < 2e9,
            )
        calls = (
            lambda path=path: ridgeline.plan_serving(
                path, hardware="H200 SXM", input_tokens=1000, output_tokens=500, concurrency=32, tp=8
            ),
            lambda path=path: ridgeline.plan_training(
                path,
                hardware="H200 SXM",
                gpus=64,
                seq=4096,
                micro_batch=1,
                accumulate=8,
                tp=8,
                pp=2,
                shard="full",
                recompute="full",
            ),
        )
        times_s = []
        for call in calls * 2:
            start = time.perf_counter()
            call()
            times_s.append(time.perf_counter() - start)
        card.add(
            "  a further call for one layout (0.2 s)",
            f"{times_s[2]:.3f} s to serve, {times_s[3]:.3f} s to train",
            max(times_s[2:]) < 0.2,
        )


PARTS = {part.__name__: part for part in (serving, unseen, logs, training, kernels, vision, traces, speed)}

if __name__ == "__main__":
    card = Scorecard()
    for part in sys.argv[1:] or PARTS:
        PARTS[part](card)
    card.finish()
