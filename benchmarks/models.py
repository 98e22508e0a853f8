"""Cost rules and floors on real models, which are downloaded on first use.

Targets: at least 98% of op time costed, and no row with over 1% of the time more than 10% faster than its floor.
"""

from harness import Scorecard, ridgeline

from ridgeline import units
from ridgeline.records import BETWEEN_OPS

RUNS = (
    "openai-community/gpt2",
    "openai-community/gpt2 --mode decode",
    "openai-community/gpt2 --mode train",
    "google-bert/bert-base-uncased",
    "microsoft/resnet-50",
    "google/vit-base-patch16-224",
    "openai/whisper-tiny",
    "google-t5/t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)


def main() -> None:
    card = Scorecard()
    for run in RUNS:
        profile = ridgeline("profile", *run.split())
        ops = [row for row in profile["rows"] if row["op"] != BETWEEN_OPS]
        costed = 1 - profile["uncosted_s"] / sum(row["time_s"] for row in ops)
        closest = max((row["floor_s"] or 0) / row["time_s"] for row in ops if row["time_s"] > 0.01 * profile["wall_s"])
        times = f"{units.seconds(profile['wall_s'])}, floor {units.seconds(profile['floor_s'])}"
        card.add(
            run, f"{times}, {costed:.1%} costed, highest floor/time {closest:.2f}", costed >= 0.98 and closest <= 1.1
        )
    card.finish()


if __name__ == "__main__":
    main()
