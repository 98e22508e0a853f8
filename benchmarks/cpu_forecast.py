"""Seven real models, forecast for this CPU from `ridgeline machine` alone, against their measured times.

Target: within 25% on average.
"""

import statistics

from harness import Scorecard, ridgeline
from models import RUNS

from ridgeline import units


def main() -> None:
    card, errors, held = Scorecard(), {}, 0
    for run in RUNS:
        [found] = ridgeline("predict", *run.split(), "--hardware", "local")["predictions"]
        measured_s = ridgeline("profile", *run.split())["wall_s"]
        errors[run] = found["time_s"] / measured_s - 1
        held += found["low_s"] <= measured_s <= found["high_s"]
        card.inform(run, f"{units.seconds(found['time_s'])} for {units.seconds(measured_s)}, {errors[run]:+.0%}")
    forward = statistics.fmean(abs(error) for run, error in errors.items() if "--mode" not in run)
    card.add("the seven models' mean error (25%)", f"{forward:.0%}", forward <= 0.25)
    card.inform("with decode and training", f"{statistics.fmean(map(abs, errors.values())):.0%}")
    card.inform("within the 80% interval", f"{held} of {len(RUNS)}")
    card.finish()


if __name__ == "__main__":
    main()
