"""Sets measured times beside their bound and their forecast."""

from collections.abc import Sequence

from msgspec.structs import replace

from ridgeline.forecast import predicting, serving
from ridgeline.forecast.predicting import Timed
from ridgeline.records import Samples
from ridgeline.records.llm import STAGES, Knee, Pace, Trial

KNEE_SHARE = 0.9  # of the best rate
Interval = tuple[float, float, float]  # the low, middle and high seconds of a forecast


def pace(
    measured: Samples, steps: int, tokens: int, kernels: Sequence[Timed], forecast: Interval | None = None
) -> Pace:
    """A sample is of `steps` steps of `tokens` tokens each. `kernels` are one step's in an ideal engine, if known."""
    time_s = measured.median_s / steps
    found = Pace(tokens_per_s=tokens / time_s, time_s=time_s, spread=measured.spread)
    if kernels:
        floor_s, low_s, middle_s, high_s = predicting.interval(kernels, serving.ENGINE_DOUBT)
        found = replace(found, bound_tokens_per_s=tokens / floor_s, bound_by=serving.bound_of(kernels))
        forecast = forecast or (low_s, middle_s, high_s)
    if forecast:
        high, middle, low = (tokens / each_s for each_s in forecast)
        found = replace(found, forecast_tokens_per_s=middle, forecast_low=low, forecast_high=high)
    return found


def bytes_of(kernels: Sequence[Timed]) -> int | None:
    return sum(each.ops.bytes or 0 for each in kernels) if kernels else None


def knees(trials: Sequence[Trial]) -> list[Knee]:
    found = []
    for variant in dict.fromkeys(trial.variant for trial in trials):
        for stage in STAGES:
            rates = {t.threads: t.pace(stage).tokens_per_s for t in trials if t.variant == variant and t.threads}
            if len(rates) > 1:
                enough = min(threads for threads, rate in rates.items() if rate >= KNEE_SHARE * max(rates.values()))
                found.append(Knee(variant, stage, enough, enough < max(rates)))
    return found
