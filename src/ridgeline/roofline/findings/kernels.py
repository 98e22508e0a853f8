"""The finding about Ridgeline's own kernels, to which advice on torch's doesn't apply."""

from collections.abc import Iterator

from ridgeline import units
from ridgeline.cost.rules import own
from ridgeline.records import Finding
from ridgeline.roofline.evidence import Evidence, describe, pace

LADDERS = ("matmul", "linear", "attention", "softmax", "layernorm", "gelu", "maxpool2d", "add_relu")


def top_rungs(evidence: Evidence) -> Iterator[Finding]:
    if rows := evidence.select(lambda row: row.op.startswith(own.PREFIX) and row.bound in ("compute", "memory")):
        top = evidence.rows[rows[0]]
        time_s, floor_s = evidence.total(rows, "time_s"), evidence.total(rows, "floor_s")
        name = top.op.removeprefix(own.PREFIX)
        ladder = f" To set that one beside the libraries, run: ridgeline ladder {name}" * (name in LADDERS)
        yield Finding(
            kind="own-kernels",
            title=f"Ridgeline's kernels run at {units.percent(floor_s / time_s)} of the limit",
            detail=f"{units.seconds(time_s)} against a floor of {units.seconds(floor_s)}. The most is lost by "
            f"{describe(top)}, at {pace(top)}.",
            advice="They are tuned already, so expect little of this back." + ladder,
            at_stake_s=evidence.total(rows, "recoverable_s"),
            rows=rows,
        )
