"""Ranks training plans by time or by cost, and puts the best one in words."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ridgeline import units
from ridgeline.forecast.collectives import GIGABIT, Cluster
from ridgeline.planning.training_steps import CROWDED, FULLEST
from ridgeline.records.plans import TrainingPlan


class Budget(NamedTuple):
    tokens: float | None
    steps: int | None

    def hours(self, plan: TrainingPlan) -> float | None:
        if self.tokens and plan.tokens_per_s:
            return self.tokens / plan.tokens_per_s / 3600
        return self.steps and self.steps * plan.step_s / 3600


def ranked(plans: Iterable[TrainingPlan], prices: Mapping[str, float], budget: Budget) -> list[TrainingPlan]:
    """Each GPU's plans come in their own order, and keep it."""
    found, slowest = [], dict[str, float]()
    for plan in plans:
        price, hours = prices.get(plan.hardware), budget.hours(plan)
        each_hour = price and price * plan.gpus
        slowness = (each_hour or 1) / (plan.samples_per_s or plan.accumulate / plan.step_s)
        slowness = slowest[plan.hardware] = max(slowness, slowest.get(plan.hardware, 0))
        over = plan.memory_bytes / (plan.capacity_bytes or 1) if plan.fits is False else 0
        priced = replace(plan, hours=hours, cost_per_hour=each_hour, cost=each_hour and hours and each_hour * hours)
        found.append(((over, bool(prices) and not price, slowness), priced))
    return [plan for _, plan in sorted(found, key=lambda pair: pair[0])]


def verdict(plan: TrainingPlan, budget: Budget) -> str:
    gpus = f"{plan.gpus:,} x {plan.hardware}" + f" ({plan.layout})" * (plan.gpus > 1)
    if plan.fits is False:
        part, nbytes = max(plan.memory.items(), key=lambda pair: pair[1])
        return (
            f"It doesn't fit. The nearest is {gpus}, which needs {units.size(plan.needed_bytes)} on a GPU "
            "that can give "
            f"{units.size(FULLEST * (plan.capacity_bytes or 0))}: {units.size(nbytes)} is for the {part}."
        )
    rate, noun = (plan.tokens_per_s, "tokens") if plan.tokens_per_s else (plan.samples_per_s, "samples")
    pace = f"trains {units.token_rate(rate)} {noun} a second" if rate else f"takes {units.seconds(plan.step_s)} a step"
    text = f"{gpus} {pace}, in {units.size(plan.needed_bytes)} on each GPU"
    if plan.hours:
        work = f"{units.count(budget.tokens)} tokens" if budget.tokens else units.plural(budget.steps or 0, "step")
        low, high = (plan.hours * each_s / plan.step_s for each_s in (plan.step_low_s, plan.step_high_s))
        text += f": {work} take {units.hours(plan.hours)} ({units.span(low, high, units.hours)})"
    if plan.cost_per_hour:
        text += (
            f" and cost {units.money(plan.cost)}" if plan.cost else f", for {units.money(plan.cost_per_hour)} an hour"
        )
    return text + "."


def risks(plans: Sequence[TrainingPlan]) -> Iterator[str]:
    best = plans[0]
    roomy = [
        plan
        for plan in plans
        if plan.hardware == best.hardware and plan.needed_bytes <= CROWDED * (plan.capacity_bytes or 0)
    ]
    if best.fits and best not in roomy:
        text = "It nearly fills the memory, where a job may slow down or fail."
        if roomy:
            slower = 1 - (roomy[0].samples_per_s or 1 / roomy[0].step_s) / (best.samples_per_s or 1 / best.step_s)
            text += (
                f" {roomy[0].layout} ({roomy[0].batch}) needs {units.size(roomy[0].needed_bytes)}, and is "
                f"{units.percent(slower)} slower."
            )
        yield text
    if best.fits is None:
        yield f"The memory of {best.hardware} is unknown, so the plan takes it that everything fits."


def notes(plans: Sequence[TrainingPlan], clusters: Sequence[Cluster]) -> Iterator[str]:
    best = plans[0]
    cluster = next(each for each in clusters if each.hardware.name == best.hardware)
    if best.gpus > cluster.node_gpus:
        yield (
            f"Nodes are taken to have {cluster.node_gpus} GPUs, each with {cluster.network / GIGABIT:g} Gb/s to "
            "the others. --node-gpus and --network-gbps change that."
        )
    if len(clusters) > 1 and not best.cost_per_hour:
        yield 'Plans are ranked by speed. To rank by cost, give an hour of each GPU: --price "H100 SXM=2.50".'
