"""Serving's frontier, and what training plans' time and memory are made of."""

from collections.abc import Mapping, Sequence

from ridgeline import units
from ridgeline.records.plans import ServingPlan, ServingPlans, TrainingPlan
from ridgeline.report.charts import Spec, by_name, chart, colour_by, field, layer, logarithmic, mark, when
from ridgeline.report.colours import ROOF, palette
from ridgeline.report.plans.text import leading
from ridgeline.report.text import plain


def frontier(record: ServingPlans) -> Spec | None:
    """Up and to the right is better. A ring marks each GPU's best plan, and a dashed line the limit."""
    if not record.frontier:
        return None
    points = [
        {
            "gpu": plain(p.hardware),
            "layout": p.layout,
            "users": round(p.concurrency),
            "user": p.tokens_per_s_user,
            "each": p.tokens_per_s_gpu,
        }
        for p in record.frontier
    ]
    names = {point.hardware for point in record.frontier}
    chosen = [
        {
            "gpu": plain(p.hardware),
            "layout": p.layout,
            "users": round(p.concurrency),
            "user": 1 / p.tpot_s,
            "each": p.tokens_per_s / p.gpus,
            "pools": 1 + bool(p.prefill),
        }
        for p in leading([plan for plan in record.plans if plan.hardware in names], len(names))
        if p.meets
    ]
    limits = [{"user": 1 / float(limit)} for limit in [record.settings.get("tpot_s")] if limit]
    x = logarithmic("user", "tokens a second for each user", [float(each["user"]) for each in points + chosen + limits])  # type: ignore[arg-type]
    y = logarithmic("each", "tokens a second a GPU", [float(each["each"]) for each in points + chosen])  # type: ignore[arg-type]
    placed = {
        "x": x,
        "y": y,
        "color": colour_by("gpu", palette(str(each["gpu"]) for each in points), columns=3, labelLimit=110),
    }
    titles = {"user:Q": "tokens/s a user", "each:Q": "tokens/s a GPU"}
    tooltip = [
        "gpu:N",
        "layout:N",
        "users:Q",
        *(field(name, title=title, format=",.3~r") for name, title in titles.items()),
    ]
    return chart(
        layer(limits, mark("rule", color=ROOF, strokeDash=[6, 4]), x=x),
        layer(points, mark("line", strokeWidth=1.8), **placed),
        layer(points, mark("circle", opacity=1, size=18), **placed, tooltip=tooltip),
        layer(
            chosen,
            mark("point", opacity=1, size=150, strokeWidth=2.5),
            **placed,
            shape=when("datum.pools > 1", "diamond", "circle"),
            tooltip=tooltip,
        ),
        height=440,
    )


def _labels(plans: Sequence[ServingPlan | TrainingPlan]) -> list[str]:
    has_several = len({plan.hardware for plan in plans}) > 1
    names = (
        f"{plain(plan.hardware)}, " * has_several + plan.layout + " (doesn't fit)" * (plan.fits is False)
        for plan in plans
    )
    return [f"{at}. {name}" for at, name in enumerate(names, 1)]


def _stacked(labels: Sequence[str], rows: Sequence[Mapping[str, float]], title: str, *more: Spec) -> Spec:
    bars = [
        {"plan": label, "part": part, "order": at, "size": size, "value": units.figure(size)}
        for label, row in zip(labels, rows, strict=True)
        for at, (part, size) in enumerate(row.items())
    ]
    x, y = (
        field("size:Q", title=title, axis={"tickCount": 6}),
        by_name("plan", labelLimit={"expr": "max(120, width * 0.35)"}, ticks=False, domain=False),
    )
    colour = colour_by("part", palette(rows[0]), columns=2)
    drawn = layer(
        bars, mark("bar", size=18), x=x, y=y, color=colour, order="order:Q", tooltip=["plan:N", "part:N", "value:N"]
    )
    return chart(drawn, *more, height=100 + 30 * len(rows))


def steps(plans: Sequence[TrainingPlan]) -> Spec:
    """Plans' steps may differ in size, so all are scaled to the best one's."""
    plans = [plan for plan in plans if plan.fits is not False] or plans
    scales = [
        plans[0].accumulate * plans[0].dp * (plans[0].micro_batch or 1) / (p.accumulate * p.dp * (p.micro_batch or 1))
        for p in plans
    ]
    rows = [
        {"compute": p.compute_s * scale, "communication": p.communication_s * scale, "bubble": p.bubble_s * scale}
        for p, scale in zip(plans, scales, strict=True)
    ]
    return _stacked(_labels(plans), rows, "seconds a step")


def memory(plans: Sequence[ServingPlan] | Sequence[TrainingPlan]) -> Spec:
    labels = _labels(plans)
    rows = [
        {part.replace("kv_", "KV ").replace("_", " "): nbytes / 1e9 for part, nbytes in plan.memory.items()}
        for plan in plans
    ]
    sizes = [getattr(plan, "capacity_bytes", None) for plan in plans]
    ends = [{"plan": label, "size": nbytes / 1e9} for label, nbytes in zip(labels, sizes, strict=True) if nbytes]
    ticks = layer(ends, mark("tick", color=ROOF, size=26, thickness=3), x="size:Q", y=field("plan:N", sort=None))
    return _stacked(labels, rows, "GB on each GPU", ticks)
