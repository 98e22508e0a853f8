"""Findings about matmuls, convolutions and attention."""

import math
from collections.abc import Iterator

from ridgeline import units
from ridgeline.cost.calls import MATH_ATTENTION
from ridgeline.cost.rules import own
from ridgeline.cost.rules.attention import MATH_BACKWARD
from ridgeline.records import Row
from ridgeline.records.contractions import MatmulSize
from ridgeline.roofline.advice import either, larger_batch
from ridgeline.roofline.evidence import Evidence
from ridgeline.roofline.findings.registry import Cause, kind

FEW_ROWS = 16  # fewer rows than this can't pay for loading a weight on any current hardware


@kind("emulated-dtype", chapter="bits")
def emulated_dtype(evidence: Evidence) -> Iterator[Cause]:
    rates, by_dtype = evidence.matmul_rates, evidence.select(lambda row: row.matmul_flops).by(lambda row: row.dtype)
    for dtype, rate in rates.items():
        if rate.native or "fp32" not in rates or not (rows := by_dtype.get(dtype)):
            continue
        fp32_flops, widened = rates["fp32"].flops, 4 / rows.top.item_bytes
        fp32_s = sum(
            max((row.flops or 0) / fp32_flops, (row.floor_s or 0) * (widened if row.bound == "memory" else 1))
            for row in rows.values()
        )
        yield Cause(
            title=f"{dtype} is emulated on this hardware",
            detail=f"The {dtype} contractions take {units.seconds(rows.time_s)}, at "
            f"{units.flop_rate(rows.flops / rows.time_s)}. Without instructions for it, torch's {dtype} matmul reaches "
            f"{units.flop_rate(rate.flops)} here, and its fp32 matmul {units.flop_rate(fp32_flops)}.",
            advice=f"Run in fp32 on this machine, unless you need the memory that {dtype} saves.",
            rows=rows,
            at_stake_s=rows.time_s - fp32_s,
        )


@kind("unfused-attention", chapter="attention")
def unfused_attention(evidence: Evidence) -> Iterator[Cause]:
    calls = [
        item
        for item in evidence.calls
        if item.call.family == "attention"
        and (item.call.name in (MATH_ATTENTION, MATH_BACKWARD) or item.call.op.find(MATH_ATTENTION))
    ]
    if rows := evidence.rows_of(item for item in calls if evidence.positions[item.key.row] not in evidence.explained):
        dropout = any(len(args := item.call.op.args or ()) > 4 and args[4] for item in calls)
        # A row can also hold fused calls on the same shapes.
        calls = [item for item in calls if evidence.positions[item.key.row] in rows]
        time_s = sum(item.time_s for item in calls)
        floor_s = sum(item.floor.time_s * item.count for item in calls if item.floor)
        yield Cause(
            title="Attention runs unfused and stores its scores",
            detail=f"In {rows.places}, torch fell back to its math backend: {units.seconds(time_s)} against a "
            f"floor of {units.seconds(floor_s)}.",
            advice="The fused CPU kernel doesn't do dropout. Set the attention dropout to 0 if training allows."
            if dropout and evidence.on_cpu
            else "The fused kernels need 4-D inputs whose last axis is contiguous, equal head sizes, a dtype "
            "that they support, and a mask that needs no gradient.",
            rows=rows,
            at_stake_s=min(rows.recoverable_s, time_s - floor_s),
        )


@kind("experts", chapter="inference")
def experts(evidence: Evidence) -> Iterator[Cause]:
    """Their floor is the least that routing allows, which real routing seldom comes near."""
    calls = [item for item in evidence.calls if item.floor and item.call.cost and item.call.cost.spread_bytes]
    if not (calls and evidence.hardware and (bandwidth := evidence.hardware.bandwidth["DRAM"])):
        return
    rows = evidence.rows_of(calls)
    least_s = (
        max(i.floor.time_s, (i.call.cost.spread_bytes or 0) / bandwidth) * i.count
        for i in calls
        if i.floor and i.call.cost
    )
    spread_s = sum(least_s)
    yield Cause(
        title=f"Experts take {evidence.share(rows.time_s)} of the time",
        detail=f"{rows.against_floor}, which holds if all tokens choose the same experts. If they choose at random, "
        f"the weights that they touch take {units.seconds(spread_s)}, and only the time above that is at stake.",
        advice=either(
            larger_batch(evidence, "so that more tokens share each expert's weights"),
            "tune the engine's MoE kernel for this GPU and batch",
        ),
        rows=rows,
        at_stake_s=rows.time_s - spread_s,
        is_settled=True,
    )


def _rows_a_weight(row: Row) -> float:
    """How many input rows share each element of the larger operand."""
    return min((min(size.m, size.n) for size in row.contractions if isinstance(size, MatmulSize)), default=math.inf)


@kind("streamed-weights", chapter="inference")
def streamed_weights(evidence: Evidence) -> Iterator[Cause]:
    rows = evidence.select(
        lambda row: (
            row.family == "matmul"
            and row.bound == "memory"
            and row.level in ("L3", "DRAM")
            and any(len(shape) == 2 for shape in row.shapes or ())
            and _rows_a_weight(row) < FEW_ROWS
        )
    )
    if not rows or not evidence.hardware:
        return
    top, time_s, floor_s, nbytes = rows.top, rows.time_s, rows.floor_s, rows.bytes
    inputs = max(1, round(_rows_a_weight(top)))
    item_bytes = top.item_bytes
    if top.op.startswith(own.PREFIX):  # it computes in fp32, however the weight is stored
        item_bytes = max(1, round(2 * inputs * (top.bytes or 0) / (top.matmul_flops or 1)))
    # Intensity is 2 FLOPs for each input row and weight element, so this many rows reach the ridge.
    ridge = evidence.hardware.ridge(top.dtype or "fp32") or evidence.hardware.ridge() or 0
    batch = math.ceil(ridge * item_bytes / 2)
    narrower = f" 8-bit weights would cut that floor to {units.seconds(floor_s / item_bytes)}." * (item_bytes > 1)
    if evidence.is_training:  # which needs its weights whole
        narrower, item_bytes = "", 1
    yield Cause(
        title=f"Weights are streamed from {top.level} for {'one token' if inputs == 1 else f'{inputs} rows'}",
        detail=f"{units.size(nbytes)} pass through {rows.places} in {units.seconds(time_s)}: "
        f"{units.byte_rate(nbytes / time_s)} of a possible {units.byte_rate(nbytes / floor_s)}. "
        f"Reading them at all takes {units.seconds(floor_s)}.",
        advice=(
            either(larger_batch(evidence, f"to about {batch} rows, which can share one pass here")) + narrower
        ).strip(),
        # Nothing is wrong with a kernel at its floor, but the floor itself can be moved.
        at_stake_s=time_s - floor_s / item_bytes,
        rows=rows,
    )
