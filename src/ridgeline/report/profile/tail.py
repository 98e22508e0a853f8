"""Groups the cheapest of a profile's rows, so that a page stays small however many shapes there are."""

from msgspec.structs import replace

from ridgeline import units
from ridgeline.grouping import grouped
from ridgeline.records import BETWEEN_OPS, COLLECTIVE, Layer, Profile, Row, Samples

MAX_ROWS, MAX_GROUPS, MAX_LAYERS = 1000, 150, 4000
SUMMED = ("calls", "time_s", "floor_s", "recoverable_s", "flops", "matmul_flops", "bytes", "in_steps_s")


def _joined(rows: list[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    values = {name: [getattr(row, name) for row in rows] for name in SUMMED}
    sums = {name: None if None in each else sum(each) for name, each in values.items()}
    shared = {
        name: getattr(rows[0], name) if len({getattr(row, name) for row in rows}) == 1 else None
        for name in ("module", "family", "dtype", "bound", "level", "role", "inferred")
    }
    what = rows[0].op if len({row.op for row in rows}) == 1 else "other ops"
    op = f"{what} ({units.plural(len(rows), 'small row')})"
    return replace(rows[0], op=op, shapes=None, kernels=[], layers=[], file=None, line=None, **sums, **shared)


def _without_layers(row: Row) -> Row:
    return replace(row, layers=[Layer(row.module, row.calls, row.time_s, Samples([]))])


def shortened(profile: Profile) -> Profile:
    """Its rows add up as before, and its findings point to where theirs went."""
    order = sorted(range(len(profile.rows)), key=lambda at: profile.rows[at].costliness_s, reverse=True)

    def sort(at: int) -> tuple[object, ...]:
        row = profile.rows[at]
        return row.floor_s is None, row.family == COLLECTIVE, row.op == BETWEEN_OPS, row.phase

    by_op = list(grouped(order[MAX_ROWS:], lambda at: (profile.rows[at].op, *sort(at))).values())
    rest = grouped((at for group in by_op[MAX_GROUPS:] for at in group), sort).values()
    groups = [*([at] for at in order[:MAX_ROWS]), *by_op[:MAX_GROUPS], *rest]
    rows, layers = [_joined([profile.rows[at] for at in group]) for group in groups], 0
    for at, row in enumerate(rows):
        if (layers := layers + len(row.layers)) > MAX_LAYERS and len(row.layers) > 1:
            rows[at] = _without_layers(row)
    went = {at: position for position, group in enumerate(groups) for at in group}
    findings = [replace(each, rows=sorted({went[at] for at in each.rows if at in went})) for each in profile.findings]
    return replace(profile, rows=rows, findings=findings, prefill=profile.prefill and shortened(profile.prefill))
