"""Findings about matmuls, convolutions and attention."""

import math
from collections.abc import Iterator

from ridgeline import units
from ridgeline.cost.calls import CONTRACTIONS, MATH_ATTENTION
from ridgeline.cost.rules import own
from ridgeline.cost.rules.attention import MATH_BACKWARD
from ridgeline.records import Finding, Row
from ridgeline.records.ops import ITEM_BYTES
from ridgeline.roofline.evidence import Evidence, describe, pace

FEW_ROWS = 16  # fewer rows than this can't pay for loading a weight on any current hardware
REMEDIES = {
    "matmul": "It repacks the weights on every call, and a larger batch spreads that cost.",
    "gpu matmul": "Larger batches, and sizes that are multiples of 64, fill the GPU's tiles better.",
    "convolution": "Try a larger batch, or torch.channels_last, which helps some networks and not others.",
    "recurrent": "Each step waits for the one before, so only a larger batch gives its matmuls more rows.",
}


def emulated_dtype(evidence: Evidence) -> Iterator[Finding]:
    rates = evidence.hardware.matmul if evidence.hardware else {}
    for dtype, rate in rates.items():
        rows = evidence.select(lambda row: row.matmul_flops and row.dtype == dtype)  # noqa: B023
        if rate.native or not rows or "fp32" not in rates:
            continue
        time_s, flops = evidence.total(rows, "time_s"), evidence.total(rows, "flops")
        widened = 4 / ITEM_BYTES[dtype]
        fp32_s = sum(
            max(
                (row.flops or 0) / rates["fp32"].flops,
                (row.floor_s or 0) * (widened if row.bound == "memory" else 1),
            )
            for row in (evidence.rows[i] for i in rows)
        )
        yield Finding(
            kind="emulated-dtype",
            title=f"{dtype} is emulated on this hardware",
            detail=f"The {dtype} contractions take {units.seconds(time_s)}, at {units.flop_rate(flops / time_s)}. "
            f"Without instructions for it, torch's {dtype} matmul reaches {units.flop_rate(rate.flops)} here, "
            f"and its fp32 matmul {units.flop_rate(rates['fp32'].flops)}.",
            advice=f"Run in fp32 on this machine, unless you need the memory that {dtype} saves.",
            at_stake_s=max(0.0, time_s - fp32_s),
            rows=rows,
        )


def unfused_attention(evidence: Evidence) -> Iterator[Finding]:
    calls = [
        item
        for item in evidence.calls
        if item.call.family == "attention"
        and (item.call.name in (MATH_ATTENTION, MATH_BACKWARD) or item.call.op.find(MATH_ATTENTION))
    ]
    if rows := sorted({evidence.positions[item.key.row] for item in calls} - evidence.explained):
        dropout = any(len(args := item.call.op.args or ()) > 4 and args[4] for item in calls)
        yield Finding(
            kind="unfused-attention",
            title="Attention runs unfused and stores its scores",
            detail=f"In {evidence.places(rows)}, torch fell back to its math backend: "
            f"{units.seconds(evidence.total(rows, 'time_s'))} against a floor of "
            f"{units.seconds(evidence.total(rows, 'floor_s'))}.",
            advice="The fused CPU kernel doesn't do dropout. Set the attention dropout to 0 if training allows."
            if dropout and evidence.on_cpu
            else "The fused kernels need 4-D inputs whose last axis is contiguous, equal head sizes, a dtype "
            "that they support, and a mask that needs no gradient.",
            at_stake_s=evidence.total(rows, "recoverable_s"),
            rows=rows,
        )


def _rows_a_weight(row: Row) -> float:
    """How many input rows share each element of the larger operand."""
    largest = max(map(math.prod, row.shapes or [[]]))
    return (row.matmul_flops or 0) / (2 * row.calls * largest) if largest else math.inf


def streamed_weights(evidence: Evidence) -> Iterator[Finding]:
    rows = evidence.select(
        lambda row: (
            row.family == "matmul"
            and row.bound == "memory"
            and row.level in ("L3", "DRAM")
            and any(len(shape) == 2 for shape in row.shapes or ())
            and 0 < _rows_a_weight(row) < FEW_ROWS
        )
    )
    if not rows or not evidence.hardware:
        return
    top = evidence.rows[rows[0]]
    time_s, floor_s, nbytes = (evidence.total(rows, name) for name in ("time_s", "floor_s", "bytes"))
    inputs = max(1, round(_rows_a_weight(top)))
    item_bytes = ITEM_BYTES.get(top.dtype or "", 4)
    if top.op.startswith(own.PREFIX):  # it computes in fp32, however the weight is stored
        item_bytes = max(1, round(2 * inputs * (top.bytes or 0) / (top.matmul_flops or 1)))
    # Intensity is 2 FLOPs for each input row and weight element, so this many rows reach the ridge.
    ridge = evidence.hardware.ridge(top.dtype or "fp32") or evidence.hardware.ridge() or 0
    batch = math.ceil(ridge * item_bytes / 2)
    narrower = f" 8-bit weights would cut that floor to {units.seconds(floor_s / item_bytes)}." * (item_bytes > 1)
    yield Finding(
        kind="streamed-weights",
        title=f"Weights are streamed from {top.level} for {'one token' if inputs == 1 else f'{inputs} rows'}",
        detail=f"{units.size(nbytes)} pass through {evidence.places(rows)} in {units.seconds(time_s)}: "
        f"{units.byte_rate(nbytes / time_s)} of a possible {units.byte_rate(nbytes / floor_s)}. "
        f"Reading them at all takes {units.seconds(floor_s)}.",
        advice=f"Batch requests: on this hardware, up to about {batch} rows could share one pass.{narrower}",
        # Nothing is wrong with a kernel at its floor, but the floor itself can be moved.
        at_stake_s=max(0.0, time_s - floor_s / item_bytes),
        rows=rows,
    )


def slow_contractions(evidence: Evidence) -> Iterator[Finding]:
    for family in CONTRACTIONS:
        rows = evidence.select(lambda row: row.family == family and row.bound in ("compute", "memory"))  # noqa: B023
        if not rows:
            continue
        top = evidence.rows[rows[0]]
        time_s, floor_s = evidence.total(rows, "time_s"), evidence.total(rows, "floor_s")
        noun = {"matmul": "Matmuls run", "convolution": "Convolutions run", "attention": "Attention runs"}
        yield Finding(
            kind=f"slow-{family}",
            title=f"{noun.get(family, 'Recurrent layers run')} at {units.percent(floor_s / time_s)} of the limit",
            detail=f"{units.seconds(time_s)} against a floor of {units.seconds(floor_s)}. The most is lost by "
            f"{describe(top)}: {units.seconds(top.recoverable_s)}, at {pace(top)}.",
            advice=_contraction_advice(evidence, family, top, evidence.total(rows, "flops") / time_s),
            at_stake_s=evidence.total(rows, "recoverable_s"),
            rows=rows,
        )


def _contraction_advice(evidence: Evidence, family: str, top: Row, achieved: float) -> str:
    if family == "attention":
        masked = top.phase == "forward" and len(top.shapes or ()) > 3  # a backward op has more operands anyway
        return (
            "If the mask is only causal, pass is_causal=True in its place, so that masked blocks are skipped."
            if masked
            else "The kernel is fused already. Its softmax costs more than its FLOPs suggest, most of all for "
            "short sequences and small heads, so expect only part of this back."
        )
    rates = evidence.hardware.matmul if evidence.hardware else {}
    sentences = []
    library = rates.get(top.dtype or "")
    peak = evidence.hardware.peak_flops.get(top.dtype or "") if evidence.hardware else None
    if family == "matmul" and library and peak and library.flops < 0.6 * peak:
        sentences.append(
            f"The library is the limit: even on large squares, torch's matmul reaches only "
            f"{units.flop_rate(library.flops)} here, {units.percent(library.flops / peak)} of the peak."
        )
        if library.onednn_flops and library.onednn_flops > 1.3 * library.flops:
            sentences.append(
                f"oneDNN reaches {units.flop_rate(library.onednn_flops)}, and nn.Linear uses it when its input is "
                "x.to_mkldnn()."
            )
    elif library and achieved > 0.85 * library.flops and family == "matmul":
        sentences.append(
            f"That is near the {units.flop_rate(library.flops)} of torch's best matmul here, so the rest "
            "needs a better kernel or less arithmetic."
        )
    else:
        if library:
            sentences.append(f"torch's matmul reaches {units.flop_rate(library.flops)} here on large squares.")
        sentences.append(REMEDIES[family if evidence.on_cpu or family != "matmul" else "gpu matmul"])
    if faster := [
        f"{dtype} ({rate.flops / library.flops:.1f}x)"
        for dtype, rate in rates.items()
        if library and rate.native and rate.flops > 1.5 * library.flops
    ]:
        sentences.append(f"If accuracy allows, this hardware is faster in {units.listing(faster, most=4)}.")
    return " ".join(sentences)
