"""Findings about passes over memory that could be fewer."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from ridgeline import units
from ridgeline.cost.calls import FUSABLE
from ridgeline.cost.rows import Scored, fold
from ridgeline.grouping import grouped
from ridgeline.records import BETWEEN_OPS
from ridgeline.roofline.advice import compiling, either
from ridgeline.roofline.evidence import MAX_OF_A_KIND, Evidence, describe
from ridgeline.roofline.findings.registry import Cause, kind


@kind("unfused-optimizer", chapter="attention")
def unfused_optimizer(evidence: Evidence) -> Iterator[Cause]:
    rows = evidence.select(lambda row: row.phase == "optimizer" and row.family == "pointwise")
    if len(passes := {row.op for row in rows.values()}) >= 3:
        yield Cause(
            title="The optimizer makes several passes over every parameter",
            detail=f"{rows.places} runs {len(passes)} kinds of elementwise op, which move "
            f"{units.size(rows.bytes)} in {units.seconds(rows.time_s)}.",
            advice=either("pass fused=True to Adam, AdamW, SGD or Adagrad", compiling(evidence, "fuse the step")),
            rows=rows,
            # Fused, it still needs at least one of those passes.
            at_stake_s=rows.time_s - max(each.floor_s for each in rows.by(lambda row: row.op).values()),
        )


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
        opaque = item and not item.call.name.startswith("aten::")  # torch.compile can't see into other kernels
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


@kind("fusable-chain", chapter="attention")
def fusable_chains(evidence: Evidence) -> Iterator[Cause]:
    found = (chain for chain in _chains(evidence.calls) if chain[0].call.phase != "optimizer")
    alike = grouped(found, lambda chain: (chain[0].key.row.pattern, chain[0].call.phase, *(i.call.name for i in chain)))
    causes = []
    for chains in alike.values():
        items = [item for chain in chains for item in chain]
        rows = evidence.rows_of(items)
        if all(row.bound == "overhead" for row in rows.values()):
            continue
        time_s = sum(item.time_s for item in items)
        # Fused, the chain still needs one pass, as long as its longest now.
        fused_s = sum(max(item.time_s for item in chain) for chain in chains)
        names = [item.call.name.removeprefix("aten::") for item in chains[0]]
        module = fold(item.key.module for item in items)
        backward = "backward " if items[0].call.phase == "backward" else ""
        times = units.plural(sum(chain[0].count for chain in chains), "time")
        title = f"{len(names)} {backward}elementwise passes{f' in {module}' if module else ''} could be one"
        detail = (
            f"{units.listing(names, most=8)} each make their own pass over memory, {times} {evidence.period}: "
            f"{units.size(sum(i.call.cost.bytes * i.count for i in items if i.call.cost))} in "
            f"{units.seconds(time_s)}, of which the longest pass is {units.seconds(fused_s)}."
        )
        advice = either(compiling(evidence, "fuse them"), "use a single op if torch has one")
        if {"pow", "tanh"} <= set(names) and not backward:
            advice = "This looks like tanh GELU written out, which F.gelu(x, approximate='tanh') does in one pass."
        causes.append(Cause(title, detail, advice, rows, time_s - fused_s))
    yield from sorted(causes, key=lambda cause: cause.at_stake_s or 0, reverse=True)[:MAX_OF_A_KIND]


@kind("foldable-batch-norm", chapter="attention")
def foldable_batch_norm(evidence: Evidence) -> Iterator[Cause]:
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
        yield Cause(
            title="Batch norms could be folded into their convolutions",
            detail=f"{units.plural(sum(item.count for item in norms), 'batch norm')} with fixed statistics follow a "
            f"convolution and take {units.seconds(time_s)}. Each is only a scale and a shift of its weights.",
            advice="For inference, fold each pair with torch.nn.utils.fuse_conv_bn_eval.",
            at_stake_s=time_s,
            rows=evidence.rows_of(norms),
        )


@kind("copies", chapter="strides")
def copies(evidence: Evidence) -> Iterator[Cause]:
    if not (rows := evidence.select(lambda row: row.family == "copy" and row.bound == "memory")):
        return
    top = rows.longest
    if top.short_op in ("cat", "stack"):
        advice = "Write the parts into a buffer allocated once."
        advice += " If it is a KV cache that grows, use a static one." * (not evidence.is_training)
    elif top.short_op in ("to", "_to_copy", "type_as"):
        advice = "Keep each tensor in one dtype where you can."
        if evidence.is_mixed and not evidence.is_training:
            advice += " If autocast is converting the weights, convert the model once, with .to(dtype)."
    else:
        advice = either("have the op before it write where it is needed", compiling(evidence, "fuse the copy", rows))
    yield Cause(
        title="Data is copied without being computed on",
        detail=f"Copies move {units.size(rows.bytes)} in {units.seconds(rows.time_s)}. The largest is "
        f"{describe(top)}, at {units.seconds(top.time_s)}.",
        advice=advice,
        at_stake_s=rows.time_s,
        rows=rows,
    )
