"""Fits the corrections that torch's own GPU kernels need, and writes src/ridgeline/forecast/torch.json.

Indexing and AMD's libraries are fitted to the rows of the traces in ../shared/data/traces, and convolutions to those
and to timm's whole models. Run it after fit_gpu_forecast.py.
"""

from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np
import planning_data
import vision_models
from calibrating import fit_terms
from msgspec.structs import astuple

import ridgeline
from ridgeline import store
from ridgeline.cost.residency import Access
from ridgeline.forecast import coefficients, gpu_kernels, predicting
from ridgeline.forecast.coefficients import Coefficients, Fitted
from ridgeline.forecast.gpu import Gpu
from ridgeline.forecast.gpu_kernels import Device
from ridgeline.forecast.step import Step
from ridgeline.hardware import choice
from ridgeline.records.contractions import MatmulSize

SOURCE = "Fitted to traces from TraceLens (AMD-AGI) and Kineto (pytorch), and to benchmarks from timm (huggingface)."
TRACES = {
    "h100_qwen05b_infer": "qwen",
    "mi300x_qwen05b_infer": "qwen",
    "h100_vit_infer": "vit",
    "mi300x_vit_infer": "vit",
    "mi300x_resnet_ddp_train": "resnet",
    "v100_resnet50_train_2021": "resnet",
}
ADJUSTED = {"peak_share": (0.8, 0.4), "bandwidth_share": (0.9, 0.15), "latency_factor": (1.3, 0.4)}
# A term's first guess, and how far from it, as a natural logarithm, it is likely to lie.
PRIORS = {
    "indexing": {"flops": (15, 0.7)},
    "bias": {"peak_share": (1, 0.02), "bandwidth_share": (1, 0.02), "latency_factor": (1.3, 0.4)},
    "AMD": ADJUSTED,
    "AMD flash": ADJUSTED,
    "convolution": ADJUSTED
    | {
        "least_channels": (16, 0.7),
        "transposes": (1, 0.7),
        "transposing_us": (6, 0.7),
        "depthwise_instructions": (6, 0.7),
        "depthwise_factor": (1.3, 0.4),
    },
}
ERRORS = {"AMD": (0.3, 0), "convolution": (0.3, 0.4)}  # judged from the rows' scatter: all ops together, and each one
ROWS_WEIGHT = 100  # of a trace's rows together, against one whole model's time


@cache
def trace(name):
    return ridgeline.load(planning_data.FOLDER.parent / f"traces/{name}.json.gz")


def coefficients_of(terms):
    own = {
        kind: {name: terms.get(f"{kind}.{name}", guess) for name, (guess, _) in priors.items()}
        for kind, priors in PRIORS.items()
    }
    return Coefficients(SOURCE, 0, 0, {kind: Fitted(each, *ERRORS.get(kind, (0, 0))) for kind, each in own.items()})


@contextmanager
def using(fitted):
    load = coefficients.load
    with mock.patch.object(coefficients, "load", lambda kind: fitted if kind == "torch" else load(kind)):
        yield


def _priors(*kinds):
    return {f"{kind}.{name}": prior for kind in kinds for name, prior in PRIORS[kind].items()}


def _timed_rows(profile):
    return [
        row for row in Step.of_profile(profile).rows if row.floor_s and row.family not in ("collective", "transfer")
    ]


def _fit_rows(profiles):
    """Training's norms on ROCm are ten times as slow as any model of them, so only inference counts."""
    steps = [
        (each.hardware, _timed_rows(each)) for each in profiles if all(row.phase == "forward" for row in each.rows)
    ]
    steps = [(gpu, [row for row in rows if row.family != "convolution"]) for gpu, rows in steps]
    measured = np.array([row.time_s for _, rows in steps for row in rows])
    weights = [ROWS_WEIGHT * row.time_s / sum(each.time_s for each in rows) for _, rows in steps for row in rows]

    def errors(terms):
        with using(coefficients_of(terms)):
            return np.log(
                [each.time_s for gpu, rows in steps for each in predicting.time_ops(rows, Gpu(gpu, False))] / measured
            )

    return fit_terms(_priors("indexing", "bias", "AMD", "AMD flash"), errors, np.array(weights))


class _Noting(Gpu):
    """Keeps what each convolution's time depends on."""

    def __init__(self, hardware):
        super().__init__(hardware, False)
        self.noted = []

    def convolution(self, ops, traffic, size):
        self.noted.append((ops, size.per_call * ops.calls, *self.convolution_inputs(ops, traffic, size)))
        return super().convolution(ops, traffic, size)


def _fit_convolutions(profiles, runs):
    """A case is a measured time, the part of it that isn't convolutions, its weight, and the convolutions."""
    cases = []
    for run in runs:
        timed = list(predicting.time_ops(vision_models.traced(run).rows, gpu := _Noting(choice.resolve(run["gpu"]))))
        cases.append(
            (run["step_ms"] / 1e3, sum(e.time_s for e in timed if e.ops.family != "convolution"), 1, gpu.noted)
        )
    for profile in profiles:
        list(predicting.time_ops(rows := _timed_rows(profile), gpu := _Noting(profile.hardware)))
        rows = [row for row in rows if row.family == "convolution"]
        cases += [
            (row.time_s, 0, min(5, 20 / len(rows)), [e for e in gpu.noted if e[0].time_s == row.time_s]) for row in rows
        ]
    measured, rest, weights, _ = zip(*cases, strict=True)
    groups = []
    for name in "matrix matmul", "vector matmul":
        noted = [(at, *each[1:]) for at, case in enumerate(cases) for each in case[3] if each[2] == name]
        if noted:
            owners, calls, _, devices, accesses, sizes, transposed = zip(*noted, strict=True)
            touched = [Access(*columns) for columns in np.array(accesses, float).transpose(1, 2, 0)]
            size = MatmulSize(*np.array([astuple(each) for each in sizes], float).T)
            inputs = Device(*np.array(devices, float).T), touched, size, np.array(transposed)
            groups.append((coefficients.load("gpu").classes[name].terms, owners, np.array(calls), inputs))

    def errors(terms):
        own = coefficients_of(terms).classes["convolution"].terms
        times = (
            np.bincount(at, calls * gpu_kernels.convolution_s(base | own, *inputs), len(cases))
            for base, at, calls, inputs in groups
        )
        return np.log((sum(times) + rest) / measured)

    return fit_terms(_priors("convolution"), errors, np.array(weights))


@cache
def fit(leaving_out=None):
    """`leaving_out` is a family of models, or a GPU."""
    profiles = [
        trace(name) for name, family in TRACES.items() if leaving_out not in (family, trace(name).hardware.name)
    ]
    terms = _fit_rows(profiles)
    with using(coefficients_of(terms)):
        runs = [run for run in vision_models.runs() if leaving_out not in (run["family"], run["gpu"])]
        return coefficients_of(terms | _fit_convolutions(profiles, runs))


if __name__ == "__main__":
    store.write(coefficients.FOLDER / "torch.json", store.to_json(fit()))
