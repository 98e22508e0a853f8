"""A profile's time as a tree of modules with ops at its leaves, which flame.js draws."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ridgeline import units
from ridgeline.grouping import grouped
from ridgeline.records import BETWEEN_OPS, Profile, Row
from ridgeline.report.profile import source, text
from ridgeline.report.text import plain

MAX_DEPTH = 24
MIN_SHARE = 1e-4  # of all the time. A module with less is not divided, which bounds the page's size
# By their classes in page.css: the most that the time is of the floor, and the legend's words.
GRADES = {
    "near": (1.5, "under 1.5x the floor"),
    "fair": (3, "1.5 to 3x"),
    "far": (10, "3 to 10x"),
    "farther": (30, "10 to 30x"),
    "farthest": (float("inf"), "over 30x"),
}
LEGEND = {grade: words for grade, (_, words) in GRADES.items()} | {"idle": "no op running", "unknown": "no floor known"}

Path = tuple[str, ...]


class Piece(NamedTuple):
    """One layer's part of a row."""

    path: Path
    position: int  # in Profile.rows
    row: Row
    time_s: float
    floor_s: float | None


def _path(module: str | None) -> Path:
    return tuple(module.split(".", MAX_DEPTH)) if module else ()


def _pieces(profile: Profile) -> Iterator[Piece]:
    """A row's calls have the same shapes, so its floor is shared out by calls."""
    for position, row in enumerate(profile.rows):
        layers = [(layer.module, layer.calls, layer.time_s) for layer in row.layers] or [(row.module, 1, row.time_s)]
        all_calls = sum(calls for _, calls, _ in layers) or 1
        for module, calls, time_s in layers:
            if time_s:
                floor_s = None if row.floor_s is None else row.floor_s * calls / all_calls
                yield Piece(_path(module), position, row, time_s, floor_s)


def _folded(pieces: Sequence[Piece]) -> list[Piece]:
    """A layer is a repeat if most of its ops' time is in rows that fold it. A Sequential's unlike parts stay apart."""
    leads_s = defaultdict[Path, float](float)  # of its folded time over the rest
    for piece in pieces:
        for depth, part in enumerate(_path(piece.row.module)):
            leads_s[piece.path[: depth + 1]] += piece.time_s if part == "*" else -piece.time_s
    repeats = {path for path, lead_s in leads_s.items() if lead_s > 0}
    return [
        piece._replace(
            path=tuple("*" if piece.path[: at + 1] in repeats else part for at, part in enumerate(piece.path))
        )
        for piece in pieces
    ]


def _figures(pieces: Sequence[Piece], total_s: float) -> dict[str, object]:
    time_s = sum(piece.time_s for piece in pieces)
    costed_s = sum(piece.time_s for piece in pieces if piece.floor_s is not None)
    floor_s = sum(piece.floor_s or 0 for piece in pieces)
    said = f"{units.seconds(time_s)}, {units.percent(time_s / total_s)} of the time."
    if all(piece.row.op == BETWEEN_OPS for piece in pieces):
        grade, said = "idle", f"{said} No op is running."
    elif costed_s < time_s / 2:
        grade, said = "unknown", f"{said} No floor is known for {units.percent(1 - costed_s / time_s)} of that."
    else:
        grade = next((name for name, (most, _) in GRADES.items() if costed_s < most * floor_s), "farthest")
        said += f" Floor {units.seconds(floor_s)}: {units.percent(floor_s / costed_s)} of the limit."
        if costed_s < 0.99 * time_s:
            said += f" {units.seconds(time_s - costed_s)} has no floor."
    return {"time_s": time_s, "time": units.seconds(time_s), "grade": grade, "figures": said}


def _leaf(name: str, path: Path, pieces: Sequence[Piece], total_s: float) -> dict[str, object]:
    title = f"{name} in {'.'.join(path)}" if path else name
    rows = sorted({piece.position for piece in pieces})
    return {"name": plain(name), "title": plain(title), "rows": rows, **_figures(pieces, total_s)}


def _children(pieces: Sequence[Piece], depth: int, total_s: float) -> list[dict[str, object]]:
    """The longest first."""
    groups = grouped(pieces, lambda p: (True, p.path[depth]) if len(p.path) > depth else (False, p.row.label))
    ordered = sorted(groups.items(), key=lambda pair: sum(piece.time_s for piece in pair[1]), reverse=True)
    return [
        _module(group, depth, total_s) if is_module else _leaf(name, group[0].path, group, total_s)
        for (is_module, name), group in ordered
    ]


def _module(pieces: Sequence[Piece], depth: int, total_s: float) -> dict[str, object]:
    """A module with nothing but one other inside shares its bar, and a layer's number comes with its list's name."""
    path, end = pieces[0].path, depth + 1
    while end < len(path) and all(piece.path[end : end + 1] == (path[end],) for piece in pieces):
        end += 1
    start = max(0, depth - 1) if path[depth].isdigit() or path[depth] == "*" else depth
    node = {"name": plain(".".join(path[start:end])), "title": plain(".".join(path[:end])), **_figures(pieces, total_s)}
    if sum(piece.time_s for piece in pieces) < MIN_SHARE * total_s:
        return node | {"rows": sorted({piece.position for piece in pieces})}
    return node | {"children": _children(pieces, end, total_s)}


def _chores(profile: Profile, between: Piece, total_s: float) -> Iterator[dict[str, object]]:
    chores = source.chores(profile)
    for chore in chores:
        piece = between._replace(time_s=between.time_s * chore.time_s / sum(each.time_s for each in chores))
        title = chore.name + (f", most at {text.place(chore.file, chore.line)}" if chore.file else "")
        yield _leaf(chore.name, (), [piece], total_s) | {"title": title}


def _top_level(profile: Profile, pieces: Sequence[Piece], total_s: float) -> list[dict[str, object]]:
    """Where the time between ops isn't divided among modules, it is divided by what Python was doing."""
    nodes = _children(pieces, 0, total_s)
    between = [piece for piece in pieces if piece.row.op == BETWEEN_OPS]
    if len(between) != 1 or not profile.activities:
        return nodes
    divided = {"children": list(_chores(profile, between[0], total_s))}
    return [node | divided if node["title"] == BETWEEN_OPS else node for node in nodes]


def trees(profile: Profile) -> dict[str, dict[str, object]]:
    """The "folded" tree, and where that differs, the one with every layer "apart". Empty if no op took any time."""
    pieces = list(_pieces(profile))
    if not (total_s := sum(piece.time_s for piece in pieces)):
        return {}
    folded = _folded(pieces)
    has_repeats = any(one.path != other.path for one, other in zip(folded, pieces, strict=True))
    root = {"name": "all", "title": "All", **_figures(pieces, total_s)}
    kinds = {"folded": folded} | ({"apart": pieces} if has_repeats else {})
    return {kind: root | {"children": _top_level(profile, each, total_s)} for kind, each in kinds.items()}
