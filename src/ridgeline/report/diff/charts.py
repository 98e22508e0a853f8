"""The changes between two profiles."""

from collections.abc import Sequence

from ridgeline import units
from ridgeline.records import Change
from ridgeline.report.charts import Spec
from ridgeline.report.colours import BLUE, GREY, ORANGE
from ridgeline.report.profile.charts import Stack, stacked_bars

COLOURS = {"in both": GREY, "added": ORANGE, "saved": BLUE}
MAX_CHANGES = 14


def changes(found: Sequence[Change]) -> Spec | None:
    """A bar for each change: the time that both runs have, then what was added or saved."""
    stacks = []
    for change in [change for change in found if change.status != "unchanged"][:MAX_CHANGES]:
        added_s, saved_s = max(0.0, change.excess_s), max(0.0, -change.excess_s)
        parts_s = {"in both": (change.new_s or 0) - added_s, "added": added_s, "saved": saved_s}
        name = ": ".join(filter(None, (change.module, change.label)))  # a narrow chart shows the end
        stacks.append(Stack(name, ("+" if added_s else "") + units.seconds(change.excess_s), parts_s))
    return stacked_bars(stacks, COLOURS, "Time a step")
