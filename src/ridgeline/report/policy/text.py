"""A policy in words, and its map in the terminal."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from ridgeline import units
from ridgeline.records.policy import Policy, Regret, Rule, walk
from ridgeline.report import terminal
from ridgeline.report.text import plain
from ridgeline.routing.mapping import Sheet
from ridgeline.routing.timings import NOTABLE

COLOURS = ("blue", "yellow", "magenta", "green", "cyan", "red")
DOTS = (
    "A cell's colour is the policy's choice, and a dot's is the fastest backend there. "
    f"A large dot is a regret over {NOTABLE}."
)
MARK = f"* marks a point where the choice takes over {NOTABLE}x the best time."


def size(value: float) -> str:
    return f"{value:,.0f}" if float(value).is_integer() and value < 1e12 else f"{value:g}"


def point(sizes: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {size(value)}" for name, value in sizes.items())


def _test(rule: Rule) -> str:
    terms = {name: name if abs(power) == 1 else f"{name}^{abs(power)}" for name, power in rule.product.items()}
    above, below = ([terms[name] for name in dict.fromkeys(rule.factors(sign))] for sign in (1, -1))
    return f"{' / '.join([' x '.join(above), *below])} <= {size(rule.at_most)}"


def rules(rule: Rule | str, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Lines of a condition and, where it leads straight to one, a backend."""
    indent, word = "    " * depth, "if"
    while isinstance(rule, Rule):
        yield f"{indent}{word} {_test(rule)}: ", "" if isinstance(rule.then, Rule) else rule.then
        yield from rules(rule.then, depth + 1) if isinstance(rule.then, Rule) else ()
        rule, word = rule.otherwise, "else if"
    yield indent + ("always: " if word == "if" else "else: "), rule


def regret(score: Regret) -> str:
    return (
        f"a geomean regret of {score.geomean:.3f}, at worst {score.worst:.2f}, and over {NOTABLE} at "
        f"{units.percent(score.over_1_25)} of {units.plural(score.points, 'point')}"
    )


def verdict(policy: Policy) -> str:
    count = sum(isinstance(rule, Rule) for rule, _ in walk(policy.rule))
    subject = f"A policy of {units.plural(count, 'rule') if count else 'one backend'}, from {policy.origin} times"
    return subject + (f". Cross-validated, it has {regret(policy.regret)}." if policy.regret else ".")


def caption(policy: Policy) -> str:
    ranges = [f"{name} from {size(low)} to {size(high)}" for name, (low, high) in policy.ranges.items()]
    return f"Regret is the chosen backend's time over the best one's. The times cover {units.listing(ranges)}."


def _colour(policy: Policy, backend: str) -> str:
    return COLOURS[policy.backends.index(backend) % len(COLOURS)]


def _short(value: float) -> str:
    for unit, suffix in ((2**30, "G"), (2**20, "M"), (2**10, "k")):
        if 1 <= value / unit < 1024 and value % unit == 0:
            return f"{value / unit:.0f}{suffix}"
    return f"{value:g}"


def _signs(policy: Policy, most: int) -> dict[str, str]:
    """As much of each name as fits, or numbers if that doesn't tell them apart."""
    names = {rule: plain(rule)[:most] for rule, _ in walk(policy.rule) if isinstance(rule, str)}
    return names if len({*names.values()}) == len(names) else {name: str(at) for at, name in enumerate(names, 1)}


def _sheet(policy: Policy, sheet: Sheet, width: int) -> RenderableType:
    xs = list(dict.fromkeys(cell.x for cell in sheet.cells))
    corner = plain(f"{sheet.y} \\ {sheet.x}" if sheet.y else sheet.x)[: width // 3]
    room = width - 2 - max(len(corner), *(len(_short(cell.y or 0)) for cell in sheet.cells))
    xs = xs[:: -(-len(xs) // max(1, room // (1 + max(4, *(len(_short(x)) for x in xs)))))]
    least = 1 + max(4, *(len(_short(x)) for x in xs))
    signs = _signs(policy, min(12, max(least, room // len(xs)) - 2))
    table = Table(box=None, padding=(0, 1, 0, 0), header_style="dim")
    table.add_column(Text(corner), justify="right", style="dim")
    for x in xs:
        table.add_column(_short(x), no_wrap=True, min_width=4)
    for y in dict.fromkeys(cell.y for cell in reversed(sheet.cells)):
        row = [cell for cell in sheet.cells if cell.y == y and cell.x in xs]
        marks = [signs[cell.backend] + "*" * ((cell.regret or 1) > NOTABLE) for cell in row]
        table.add_row("" if y is None else _short(y), *map(Text, marks, (_colour(policy, c.backend) for c in row)))
    key = ", ".join(f"{sign} is {plain(name)}" for name, sign in signs.items() if not plain(name).startswith(sign))
    return Group(table, Text(key, "dim")) if key else table


def render(policy: Policy, sheets: Sequence[Sheet], width: int) -> Iterator[RenderableType]:
    yield Text(plain(policy.source), "bold")
    yield Text(verdict(policy))
    yield Text(plain(caption(policy)) + "\n", "dim")
    for condition, backend in rules(policy.rule):
        yield Text.assemble(plain(condition), (plain(backend), _colour(policy, backend) if backend else ""))
    for sheet in sheets:
        yield terminal.heading("Map", plain(point(sheet.fixed)))
        yield _sheet(policy, sheet, width)
    if any((cell.regret or 1) > NOTABLE for sheet in sheets for cell in sheet.cells):
        yield Text(MARK, "dim")
