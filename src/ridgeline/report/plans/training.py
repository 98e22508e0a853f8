"""Training plans in words and cells."""

from ridgeline import units
from ridgeline.records.plans import TrainingPlans
from ridgeline.report.plans.text import Column, Sheet, parts


def _subtitle(record: TrainingPlans) -> str:
    words = {
        "parameters": lambda n: f"{units.count(n)} parameters",
        "gpus": lambda n: units.plural(n, "GPU"),
        "seq": lambda n: f"seq {n:,}",
        "precision": lambda name: f"{name} precision",
        "lora_rank": lambda n: f"LoRA of rank {n}",
        "weights": lambda name: f"frozen in {name}",
    }
    return " · ".join(say(record.settings[key]) for key, say in words.items() if key in record.settings)  # type: ignore[no-untyped-call]


def _columns(record: TrainingPlans) -> list[Column]:
    best = record.plans[0]
    columns = {
        Column("GPU", lambda p: p.hardware): True,
        Column("Layout", lambda p: p.layout): True,
        Column("Micro-batches", lambda p: p.batch): best.micro_batch,
        Column("Step", lambda p: units.seconds(p.step_s), lambda p: p.step_s, bool(best.tokens_per_s)): True,
        Column("Tokens/s", lambda p: units.token_rate(p.tokens_per_s), lambda p: p.tokens_per_s): best.tokens_per_s,
        Column("MFU", lambda p: units.percent(p.utilisation), lambda p: p.utilisation, True): True,
        Column("Memory", lambda p: units.size(p.needed_bytes), lambda p: p.needed_bytes): True,
        Column("Hours", lambda p: units.token_rate(p.hours), lambda p: p.hours, True): best.hours,
        Column("Cost", lambda p: units.money(p.cost), lambda p: p.cost): best.cost,
        Column("An hour", lambda p: units.money(p.cost_per_hour), lambda p: p.cost_per_hour): best.cost_per_hour
        and not best.cost,
    }
    return [column for column, is_shown in columns.items() if is_shown]


def sheet(record: TrainingPlans) -> Sheet:
    best = record.plans[0]
    room = f"of {units.size(best.capacity_bytes)}" if best.capacity_bytes else "of an unknown size"
    tiles = [
        ("GPUs", f"{best.gpus:,} x {best.hardware}", best.layout if best.gpus > 1 else "alone"),
        ("A step", units.seconds(best.step_s), f"80% interval {units.span(best.step_low_s, best.step_high_s)}"),
        ("Utilisation", units.percent(best.utilisation), f"against a floor of {units.seconds(best.floor_s)}"),
        ("Memory needed", units.size(best.needed_bytes), room + ": too much" * (best.fits is False)),
    ]
    times = {"compute": best.compute_s, "exposed communication": best.communication_s, "pipeline bubble": best.bubble_s}
    spare = best.memory_bytes - best.needed_bytes
    kept = f". The allocator keeps up to {units.size(spare)} more" * bool(spare)
    facts = [
        ("A step's time", ", ".join(f"{units.seconds(time_s)} {name}" for name, time_s in times.items() if time_s)),
        ("Memory", parts({part: n for part, n in best.memory.items() if part != "allocator_cache"}) + kept),
    ]
    if best.micro_batch:
        sequences = units.plural(best.micro_batch * best.accumulate * best.dp, "sequence")
        facts.append(
            (
                "Batch",
                f"{sequences}: micro-batch {best.micro_batch}, accumulated {best.accumulate:,} times; "
                f"recompute {best.recompute}",
            )
        )
    return Sheet(
        _subtitle(record), tiles, facts, "", _columns(record), lambda plan: "doesn't fit" * (plan.fits is False), [], []
    )
