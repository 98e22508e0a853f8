"""Fits the serving model's coefficients to ../shared/data/planning, and writes src/ridgeline/forecast/engine.json.

Run it after fit_gpu_forecast.py, whose kernels' times it weighs.
"""

from functools import cache

import numpy as np
import planning_data
import serving_runs
from calibrating import fit_terms, half_width, joined, left_out, rounded

from ridgeline import store
from ridgeline.forecast import checkpoints, coefficients, engine_steps, loads
from ridgeline.forecast.coefficients import Calibrated
from ridgeline.forecast.collectives import Cluster
from ridgeline.forecast.loads import ENGINES, Lengths, Phases, Replica
from ridgeline.hardware import choice
from ridgeline.planning import layouts, models

SOURCE = (
    "Fitted to serving runs from aiconfigurator (ai-dynamo), TensorRT-LLM (NVIDIA) and LLM-Inference-Bench "
    "(argonne-lcf)."
)
# A term's first guess, and how far from it, as a natural logarithm, it is likely to lie.
TERMS = {
    "streaming": (1, 0.1),
    "multiplying": (1, 0.15),
    "newest_multiplying": (1, 0.2),
    "experts_streaming": (1, 0.15),
    "experts_multiplying": (1, 0.15),
    "widened_streaming": (1, 0.2),
    "widened_multiplying": (1, 0.2),
    "dispatching": (1, 0.7),
    "prefill": (1, 0.2),
    "decode": (1, 0.15),
    "passes": (1, 0.3),
    "syncing": (1, 0.2),
    "sending": (1, 0.15),
    "layers": (5, 0.5),
    "expert_layers": (5, 0.5),
    "odd_layers": (10, 0.5),
    "kernels": (1, 0.01),
    "step_ms": (0.5, 0.5),
    "sequence_us": (10, 0.5),
    "launch_us": (500, 0.5),
    "launch_sharing": (0.4, 0.5),
    "unmixed": (0.2, 0.5),
    "first_token_ms": (15, 0.7),
    "prompt_token_us": (2, 0.7),
    "admitting_ms": (2, 0.7),
    "steps_waited": (2, 0.5),
    "bunching": (0.1, 0.7),
}
# How far an engine's own value is likely to lie from the common one.
SPREADS = {
    "kernels": 0.07,
    "step_ms": 0.4,
    "sequence_us": 0.4,
    "launch_us": 0.4,
    "first_token_ms": 2,
    "admitting_ms": 1.5,
    "bunching": 0.5,
}
PRIORS = TERMS | {f"{engine}.{name}": (1, spread) for engine in ENGINES for name, spread in SPREADS.items()}
GRAPH_TOKENS = {"vllm.graph_tokens": 512, "sglang.graph_tokens": 0, "trtllm.graph_tokens": 0}
PULL = 0.4  # more than usual: each family of models was run by few people, in ways of their own
MEASURES = ("tpot_ms", "ttft_ms", "output_tok_s", "ttft_ms")
WEIGHTS = {"argonne": 0.1}


def _phases(run):
    given, model = run["arguments"], models.load(planning_data.config_path(run["model"]))
    hardware, lengths = choice.resolve(given["hardware"]), Lengths.of(given["input_tokens"], given["output_tokens"])
    formats = (checkpoints.parse(key, given[key]) for key in ("weights", "kv"))
    how = layouts.formats(model, hardware, *formats)
    how = how._replace(devices=given["tp"], attention_ranks=given["dp"], expert_ranks=given["ep"])
    replica = Replica(model.decoder, how, Cluster.of(hardware)).roomier()
    return replica.phases(lengths, min(given["concurrency"], replica.capacity(lengths)[0]) - 1)


def by_engine(terms):
    own = {f"{e}.{name}": terms[name] * terms[f"{e}.{name}"] for e in ENGINES for name in SPREADS}
    return {name: terms[name] for name in TERMS if name not in SPREADS} | own | GRAPH_TOKENS


class Runs:
    def __init__(self, runs):
        self.runs, self.phases = runs, Phases(*map(joined, zip(*map(_phases, runs), strict=True)))
        self.engines = np.array([ENGINES.index(run["engine"]) for run in runs])
        self.users, self.output = (
            np.array([run["arguments"][key] for run in runs]) for key in ("concurrency", "output_tokens")
        )
        self.measured = np.array([[run[key] for run in runs] for key in MEASURES], float)
        is_served = np.array([run["load"] == "closed_loop" for run in runs])
        self.measured[1, ~is_served] = self.measured[3, is_served | (self.output > 1)] = np.nan
        self.weights = np.array([WEIGHTS.get(run["source"], 1) for run in runs]) * [[1], [0.5], [1], [1]]

    def errors(self, terms):
        """Of time a token, first token, tokens a second, and a prefill alone: the logarithm of each ratio."""
        terms = by_engine(terms)
        c = terms | {
            name: np.array([terms[f"{e}.{name}"] for e in ENGINES])[self.engines] for name in (*SPREADS, "graph_tokens")
        }
        found = loads.closed_loop(c, self.phases, self.users)
        prefill_s = engine_steps.step_s(c, self.phases.own) / np.where(self.users == 1, 1, np.nan)
        return np.log(
            [1e3 * found.tpot_s, 1e3 * found.ttft_s, found.requests_per_s * self.output, 1e3 * prefill_s]
            / self.measured
        )


@cache
def data():
    return Runs(serving_runs.closed_loop() + serving_runs.static_batches() + serving_runs.argonne())


@cache
def terms_without(key=None, value=None):
    kept = np.array([key is None or run[key] != value for run in data().runs])
    return fit_terms(PRIORS, data().errors, data().weights * kept, terms_without() if key else None, PULL)


def fit(key=None, value=None):
    """Without the runs whose `key`, family or gpu, is `value`."""
    errors = left_out(data().runs, lambda *group: data().errors(terms_without(*group)), key, value)
    widths = {name: half_width(each) for name, each in zip(("tpot", "ttft"), errors, strict=False)}
    return Calibrated(SOURCE, rounded(by_engine(terms_without(key, value))), widths)


if __name__ == "__main__":
    store.write(coefficients.FOLDER / "engine.json", store.to_json(fit()))
