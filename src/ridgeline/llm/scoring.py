"""Sets measured times beside their bound and their forecast."""

from collections.abc import Sequence

from msgspec.structs import replace

from ridgeline.forecast import predicting, serving
from ridgeline.forecast.decoder import Decoder, Deployment
from ridgeline.forecast.predicting import Timed
from ridgeline.records import Hardware, Samples
from ridgeline.records.llm import STAGES, Knee, Pace, Trial

CLOSE = 0.9  # of the best rate
Span = tuple[float, float, float]  # the low, middle and high seconds of a forecast


def hardware_here(device: str, threads: int) -> Hardware:
    if device == "cpu":
        from ridgeline.hardware.machine import measure_cpu

        return measure_cpu(threads)
    from ridgeline.hardware.gpu import measure_gpu

    return measure_gpu(device)


def ideal_engine(model: Decoder, how: Deployment, hardware: Hardware) -> serving.Engine:
    """A floor lets hits fade out between one cache's worth and two. Weights that stream in a loop get next to none."""
    halved = {level: size // 2 for level, size in hardware.capacity_bytes.items()}
    return serving.Engine(model, how, replace(hardware, capacity_bytes=halved) if hardware.kind == "cpu" else hardware)


def pace(measured: Samples, steps: int, tokens: int, kernels: Sequence[Timed], forecast: Span | None = None) -> Pace:
    """A sample is of `steps` steps of `tokens` tokens each. `kernels` are those of one step in an ideal engine."""
    floor_s, *own = predicting.interval(kernels, serving.ENGINE_DOUBT)
    (low_s, forecast_s, high_s), time_s = forecast or own, measured.median_s / steps
    return Pace(
        tokens_per_s=tokens / time_s,
        time_s=time_s,
        spread=measured.spread,
        bound_tokens_per_s=tokens / floor_s,
        bound_by=serving.bound_of(kernels),
        forecast_tokens_per_s=tokens / forecast_s,
        forecast_low=tokens / high_s,
        forecast_high=tokens / low_s,
    )


def bytes_of(kernels: Sequence[Timed]) -> int:
    return sum(each.row.bytes or 0 for each in kernels)


def knees(trials: Sequence[Trial]) -> list[Knee]:
    found = []
    for variant in dict.fromkeys(trial.variant for trial in trials):
        for stage in STAGES:
            rates = {t.threads: t.pace(stage).tokens_per_s for t in trials if t.variant == variant and t.threads}
            if len(rates) > 1:
                enough = min(threads for threads, rate in rates.items() if rate >= CLOSE * max(rates.values()))
                found.append(Knee(variant, stage, enough, enough < max(rates)))
    return found
