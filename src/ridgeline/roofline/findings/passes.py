"""Findings about passes over memory that could be fewer or faster."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ridgeline import units
from ridgeline.cost.calls import FUSABLE
from ridgeline.cost.rows import Scored, fold
from ridgeline.cost.rules import own
from ridgeline.records import BETWEEN_OPS, Finding
from ridgeline.roofline.evidence import Evidence, describe, pace

TRANSCENDENTAL = ("exp", "log", "tanh", "erf", "sin", "cos", "sigmoid", "gelu", "silu", "gelu_backward")
MAX_FINDINGS = 3  # of one kind


def _made(item: Scored) -> set[int | None]:
    written = {t.storage for t in item.call.cost.writes if t.storage} if item.call.cost else set()
    return {*written, *(a.storage for event in item.call.events() for a in event.allocations if a.bytes > 0)}


def _chains(calls: Sequence[Scored]) -> Iterator[list[Scored]]:
    """Runs of elementwise ops in one module, in which some op reads what an earlier one made."""
    chain: list[Scored] = []
    made: set[int | None] = set()
    linked = False
    for item in (*calls, None):
        if item and (item.call.family == "view" or item.call.name == BETWEEN_OPS):
            continue
        opaque = item and item.call.name.startswith(own.PREFIX)  # torch.compile can't see into ours
        fusable = item and not opaque and item.call.family in FUSABLE and item.call.cost and item.floor
        if chain and not (item and fusable and item.key.module == chain[0].key.module):
            if linked:
                yield chain
            chain, made, linked = [], set(), False
        if item and fusable and item.call.cost:
            # Where addresses weren't recorded, being next to each other has to do.
            linked |= bool(chain) and any(t.storage in made or t.storage is None for t in item.call.cost.reads)
            chain.append(item)
            made |= _made(item)


def fusable_chains(evidence: Evidence) -> Iterator[Finding]:
    alike: dict[object, list[list[Scored]]] = defaultdict(list)
    for chain in _chains(evidence.calls):
        if chain[0].call.phase != "optimizer":
            alike[chain[0].key.row.pattern, chain[0].call.phase, *(i.call.name for i in chain)].append(chain)
    findings = []
    for chains in alike.values():
        items = [item for chain in chains for item in chain]
        rows = sorted({evidence.positions[item.key.row] for item in items})
        if all(evidence.rows[i].bound == "overhead" for i in rows):
            continue
        time_s = sum(item.time_s for item in items)
        # Fused, the chain still needs one pass, as long as its longest now.
        fused_s = sum(max(item.time_s for item in chain) for chain in chains)
        names = [item.call.name.removeprefix("aten::") for item in chains[0]]
        module = fold(item.key.module for item in items)
        backward = "backward " if items[0].call.phase == "backward" else ""
        times = units.plural(sum(chain[0].count for chain in chains), "time")
        gelu = {"pow", "tanh"} <= set(names) and not backward
        findings.append(
            Finding(
                kind="fusable-chain",
                title=f"{len(names)} {backward}elementwise passes{f' in {module}' if module else ''} could be one",
                detail=f"{units.listing(names, most=8)} each make their own pass over memory, {times}"
                f" {evidence.period}: {units.size(sum(i.call.cost.bytes * i.count for i in items if i.call.cost))} in "
                f"{units.seconds(time_s)}, of which the longest pass is {units.seconds(fused_s)}.",
                advice="This looks like tanh GELU written out, which F.gelu(x, approximate='tanh') does in one "
                "pass. torch.compile would fuse it too."
                if gelu
                else "Fuse them with torch.compile, or use a single op if torch has one.",
                at_stake_s=max(0.0, time_s - fused_s),
                rows=rows,
            )
        )
    yield from sorted(findings, key=lambda finding: finding.at_stake_s, reverse=True)[:MAX_FINDINGS]


def unfused_optimizer(evidence: Evidence) -> Iterator[Finding]:
    rows = evidence.select(lambda row: row.phase == "optimizer" and row.family == "pointwise")
    passes = {evidence.rows[i].op for i in rows}
    if len(passes) >= 3:
        time_s = evidence.total(rows, "time_s")
        yield Finding(
            kind="unfused-optimizer",
            title="The optimizer makes several passes over every parameter",
            detail=f"{evidence.places(rows)} runs {len(passes)} kinds of elementwise op, which move "
            f"{units.size(evidence.total(rows, 'bytes'))} in {units.seconds(time_s)}.",
            advice="Pass fused=True to Adam, AdamW, SGD or Adagrad, or compile the step with torch.compile.",
            at_stake_s=evidence.total(rows, "recoverable_s"),
            rows=rows,
        )


def foldable_batch_norm(evidence: Evidence) -> Iterator[Finding]:
    working = [i for i in evidence.calls if i.call.family != "view" and i.call.name != BETWEEN_OPS]
    norms = [
        item
        for before, item in pairwise(working)
        if before.call.family == "convolution"
        and item.call.name == "aten::batch_norm"
        and (item.call.op.args or [True] * 6)[5] is False  # training
    ]
    if norms:
        time_s = sum(item.time_s for item in norms)
        yield Finding(
            kind="foldable-batch-norm",
            title="Batch norms could be folded into their convolutions",
            detail=f"{units.plural(sum(item.count for item in norms), 'batch norm')} with fixed statistics follow a "
            f"convolution and take {units.seconds(time_s)}. Each is only a scale and a shift of its weights.",
            advice="For inference, fold each pair with torch.nn.utils.fuse_conv_bn_eval.",
            at_stake_s=time_s,
            rows=sorted({evidence.positions[item.key.row] for item in norms}),
        )


def copies(evidence: Evidence) -> Iterator[Finding]:
    rows = evidence.select(lambda row: row.family == "copy" and row.bound == "memory")
    if not rows:
        return
    top = evidence.rows[max(rows, key=lambda i: evidence.rows[i].time_s)]
    if top.short_op in ("cat", "stack"):
        advice = "Write the parts into a buffer allocated once. For a KV cache, that is a static cache."
    elif top.short_op in ("to", "_to_copy", "type_as"):
        advice = "Convert once, outside the step. Autocast converts the weights again each time it is entered."
    else:
        advice = "Have the op before it produce the layout that is needed, or let torch.compile fuse the copy."
    yield Finding(
        kind="copies",
        title="Data is copied without being computed on",
        detail=f"Copies move {units.size(evidence.total(rows, 'bytes'))} in "
        f"{units.seconds(evidence.total(rows, 'time_s'))}. The largest is {describe(top)}, at "
        f"{units.seconds(top.time_s)}.",
        advice=advice,
        at_stake_s=evidence.total(rows, "time_s"),
        rows=rows,
    )


def slow_passes(evidence: Evidence) -> Iterator[Finding]:
    """Whatever else is far from its floor, an op at a time."""
    by_op: dict[str, list[int]] = defaultdict(list)
    for i in evidence.select(lambda row: row.bound in ("memory", "compute") and not row.matmul_flops):
        by_op[evidence.rows[i].op].append(i)
    ranked = sorted(by_op.values(), key=lambda rows: evidence.total(rows, "recoverable_s"), reverse=True)
    for rows in ranked[:MAX_FINDINGS]:
        top = evidence.rows[rows[0]]
        time_s, floor_s = evidence.total(rows, "time_s"), evidence.total(rows, "floor_s")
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
        yield Finding(
            kind="slow-op",
            title=f"{top.short_op} runs at {units.percent(floor_s / time_s)} of the limit",
            detail=f"{units.seconds(time_s)} against a floor of {units.seconds(floor_s)}. The most is lost by "
            f"{describe(top)}, at {pace(top)}.",
            advice=advice,
            at_stake_s=evidence.total(rows, "recoverable_s"),
            rows=rows,
        )
