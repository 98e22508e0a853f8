"""Findings about whatever is far from its floor for no more particular reason."""

from collections.abc import Iterator

from ridgeline import units
from ridgeline.cost.functions import function_of
from ridgeline.cost.rules import own
from ridgeline.kernels import ops
from ridgeline.records.contractions import AttentionSize
from ridgeline.roofline.advice import aligned_sizes, compiling, either, is_fused, larger_batch
from ridgeline.roofline.evidence import MAX_OF_A_KIND, Evidence, Rows, describe, pace
from ridgeline.roofline.findings.registry import Cause, kind

FEW_QUERIES = 16  # times fewer than keys
LITTLE_BACK = "expect only part of this back"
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
        otherwise = f"Its sizes leave nothing to improve but the kernel, so {LITTLE_BACK}."
        if evidence.on_cpu:
            remedy = either(larger_batch(evidence, "to spread the repacking of weights", rows), otherwise=otherwise)
        else:
            remedies = larger_batch(evidence, "to give the GPU more tiles", rows), aligned_sizes(rows)
            remedy = either(*remedies, otherwise=f"{otherwise} PYTORCH_TUNABLEOP_ENABLED=1 tries the library's others.")
        yield _contraction(evidence, rows, "Matmuls run", remedy, _library_limit(evidence, rows))


@kind("slow-convolution", chapter="tiles")
def slow_convolution(evidence: Evidence) -> Iterator[Cause]:
    if rows := evidence.select(lambda row: row.family == "convolution" and row.bound in ROOFS):
        layout = "try torch.channels_last, which helps some networks and not others" * _is_channels_first(
            evidence, rows
        )
        remedy = either(
            larger_batch(evidence, "", rows), layout, otherwise=f"Only the kernel is left, so {LITTLE_BACK}."
        )
        yield _contraction(evidence, rows, "Convolutions run", remedy)


@kind("slow-attention", chapter="attention")
def slow_attention(evidence: Evidence) -> Iterator[Cause]:
    if rows := evidence.select(lambda row: row.family == "attention" and row.bound in ROOFS):
        masked = any(isinstance(size, AttentionSize) and size.has_mask for size in rows.top.contractions)
        advice = (
            "If the mask is only causal, pass is_causal=True in its place, so that masked blocks are skipped."
            if masked
            else "The kernel is fused already. Its softmax costs more than its FLOPs suggest, most of all for "
            "short sequences and small heads, so expect only part of this back."
        )
        sizes = [size for size in rows.top.contractions if isinstance(size, AttentionSize)]
        if rows.top.bound == "memory" and sizes and all(size.queries * FEW_QUERIES < size.keys for size in sizes):
            advice = "It streams the KV cache for a few queries, so a shorter or narrower cache is what saves time."
        yield _shortfall(rows, "Attention runs", advice, names_loss=True)


@kind("slow-recurrent", chapter="tiles")
def slow_recurrent(evidence: Evidence) -> Iterator[Cause]:
    if rows := evidence.select(lambda row: row.family == "recurrent" and row.bound in ROOFS):
        remedy = (
            f"Each step waits for the one before. {either(larger_batch(evidence, 'to give its matmuls more rows'))}"
        )
        yield _contraction(evidence, rows, "Recurrent layers run", remedy)


def _is_channels_first(evidence: Evidence, rows: Rows) -> bool:
    """Or not known to be otherwise."""
    top = next(iter(rows))
    images = (t for i in evidence.calls if evidence.positions[i.key.row] == top for t in i.call.op.tensors()[:1])
    return not any(t.ndim > 3 and t.strides and t.strides[1] == 1 and t.shape[1] > 1 for t in images)


def _contraction(evidence: Evidence, rows: Rows, subject: str, remedy: str, limit: str | None = None) -> Cause:
    """`limit` says why the remedy wouldn't help, and takes its place."""
    advice = remedy
    library = evidence.matmul_rates.get(rows.top.dtype or "")
    if library and rows.flops / rows.time_s < 1.3 * library.flops:  # or else it was measured on a busy machine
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
        if top.family == "pooling" and evidence.on_cpu and _is_channels_first(evidence, rows):
            advice = "torch's CPU pooling is vectorised over channels, so try torch.channels_last."
        elif top.op == "aten::embedding_dense_backward":
            advice = "It writes a gradient for the whole table. nn.Embedding(sparse=True) writes only the rows used."
        elif function_of(top.op) and evidence.on_cpu and not is_fused(top):
            ours = top.short_op.strip("_") in ("gelu", "softmax") and not evidence.is_training
            advice = "The floor is this machine's best rate for the function, and torch's routine is slower. " + either(
                f"call ridgeline.kernels.{top.short_op.strip('_')}" * (ours and top.dtype == "fp32"),
                compiling(evidence, "try another"),
            )
        elif top.family == "optimizer":
            advice = "It is fused already. Accumulating gradients over several batches runs it less often."
        else:
            advice = either(
                "work in place or with out= where you can" * (not (is_fused(top) or evidence.is_training)),
                compiling(evidence, "fuse it with its neighbours", rows),
                otherwise=f"It is one fused kernel already, so {LITTLE_BACK}."
                if is_fused(top)
                else "Call it on less data.",
            )
        yield _shortfall(rows, f"{top.short_op} runs", advice)
