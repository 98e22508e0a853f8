"""Findings about whatever is far from its floor for no more particular reason."""

from collections.abc import Iterator

from ridgeline import units
from ridgeline.cost.rules import own
from ridgeline.kernels import ops
from ridgeline.roofline.evidence import MAX_OF_A_KIND, Evidence, Rows, describe, pace
from ridgeline.roofline.findings.registry import Cause, kind

TRANSCENDENTAL = ("exp", "log", "tanh", "erf", "sin", "cos", "sigmoid", "gelu", "silu", "gelu_backward")
ROOFS = ("compute", "memory")


def _shortfall(rows: Rows, subject: str, advice: str, *, names_loss: bool = False) -> Cause:
    loss = f": {units.seconds(rows.top.recoverable_s)}" * names_loss
    detail = f"{rows.against_floor}. The most is lost by {describe(rows.top)}{loss}, at {pace(rows.top)}."
    return Cause(f"{subject} at {units.percent(rows.floor_s / rows.time_s)} of the limit", detail, advice, rows)


@kind("own-kernels", chapter="tiles", suggests_fix=False)
def own_kernels(evidence: Evidence) -> Iterator[Cause]:
    """Advice on torch's kernels doesn't apply to these."""
    if rows := evidence.select(lambda row: row.op.startswith(own.PREFIX) and row.bound in ROOFS):
        name = rows.top.op.removeprefix(own.PREFIX)
        ladder = f" To set that one beside the libraries, run: ridgeline ladder {name}" * bool(ops.find(name))
        advice = f"They are tuned already, so expect little of this back.{ladder}"
        yield _shortfall(rows, "Ridgeline's kernels run", advice)


@kind("slow-matmul", chapter="tiles")
def slow_matmul(evidence: Evidence) -> Iterator[Cause]:
    if rows := evidence.select(lambda row: row.family == "matmul" and row.bound in ROOFS):
        remedy = (
            "It repacks the weights on every call, and a larger batch spreads that cost."
            if evidence.on_cpu
            else "Larger batches, and sizes that are multiples of 64, fill the GPU's tiles better."
        )
        yield _contraction(evidence, rows, "Matmuls run", remedy, _library_limit(evidence, rows))


@kind("slow-convolution", chapter="tiles")
def slow_convolution(evidence: Evidence) -> Iterator[Cause]:
    if rows := evidence.select(lambda row: row.family == "convolution" and row.bound in ROOFS):
        remedy = "Try a larger batch, or torch.channels_last, which helps some networks and not others."
        yield _contraction(evidence, rows, "Convolutions run", remedy)


@kind("slow-attention", chapter="attention")
def slow_attention(evidence: Evidence) -> Iterator[Cause]:
    if rows := evidence.select(lambda row: row.family == "attention" and row.bound in ROOFS):
        masked = rows.top.phase == "forward" and len(rows.top.shapes or ()) > 3  # backward ops have more anyway
        advice = (
            "If the mask is only causal, pass is_causal=True in its place, so that masked blocks are skipped."
            if masked
            else "The kernel is fused already. Its softmax costs more than its FLOPs suggest, most of all for "
            "short sequences and small heads, so expect only part of this back."
        )
        yield _shortfall(rows, "Attention runs", advice, names_loss=True)


@kind("slow-recurrent", chapter="tiles")
def slow_recurrent(evidence: Evidence) -> Iterator[Cause]:
    if rows := evidence.select(lambda row: row.family == "recurrent" and row.bound in ROOFS):
        remedy = "Each step waits for the one before, so only a larger batch gives its matmuls more rows."
        yield _contraction(evidence, rows, "Recurrent layers run", remedy)


def _contraction(evidence: Evidence, rows: Rows, subject: str, remedy: str, limit: str | None = None) -> Cause:
    """`limit` says why the remedy wouldn't help, and takes its place."""
    advice = remedy
    if library := evidence.matmul_rates.get(rows.top.dtype or ""):
        advice = limit or f"torch's matmul reaches {units.flop_rate(library.flops)} here on large squares. {remedy}"
        if faster := [
            f"{dtype} ({rate.flops / library.flops:.1f}x)"
            for dtype, rate in evidence.matmul_rates.items()
            if rate.native and rate.flops > 1.5 * library.flops
        ]:
            advice += f" If accuracy allows, this hardware is faster in {units.listing(faster, most=4)}."
    return _shortfall(rows, subject, advice, names_loss=True)


def _library_limit(evidence: Evidence, rows: Rows) -> str | None:
    if not (evidence.hardware and (library := evidence.matmul_rates.get(dtype := rows.top.dtype or ""))):
        return None
    best, peak = units.flop_rate(library.flops), evidence.hardware.peak_flops.get(dtype)
    if peak and library.flops < 0.6 * peak:
        text = (
            f"The library is the limit: even on large squares, torch's matmul reaches only {best} here, "
            f"{units.percent(library.flops / peak)} of the peak."
        )
        if library.onednn_flops and library.onednn_flops > 1.3 * library.flops:
            text += (
                f" oneDNN reaches {units.flop_rate(library.onednn_flops)}, and nn.Linear uses it when its input is "
                "x.to_mkldnn()."
            )
        return text
    if rows.flops / rows.time_s > 0.85 * library.flops:
        rest = "so the rest needs a better kernel or less arithmetic"
        return f"That is near the {best} of torch's best matmul here, {rest}."
    return None


@kind("slow-op", chapter="sectors")
def slow_op(evidence: Evidence) -> Iterator[Cause]:
    ops = evidence.select(lambda row: row.bound in ROOFS and not row.matmul_flops).by(lambda row: row.op)
    for rows in sorted(ops.values(), key=lambda rows: rows.recoverable_s, reverse=True)[:MAX_OF_A_KIND]:
        top = rows.top
        if top.family == "pooling" and evidence.on_cpu:
            advice = "torch's CPU pooling is vectorised over channels, so try torch.channels_last."
        elif top.op == "aten::embedding_dense_backward":
            advice = "It writes a gradient for the whole table. nn.Embedding(sparse=True) writes only the rows used."
        elif top.short_op.rstrip("_") in TRANSCENDENTAL and evidence.on_cpu:
            advice = (
                "Evaluating the function takes tens of instructions, where the floor counts one. A fused op or "
                "torch.compile may use a faster routine, but expect only part of this back."
            )
        elif top.family == "optimizer":
            advice = "It is fused already. Accumulating gradients over several batches runs it less often."
        else:
            advice = "Work in place or with out= where you can, or let torch.compile fuse it with its neighbours."
        yield _shortfall(rows, f"{top.short_op} runs", advice)
