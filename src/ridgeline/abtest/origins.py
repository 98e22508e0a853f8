"""Checks where each side's code came from. If both ran one copy of what changed, `unchanged` would be wrong."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ridgeline import units
from ridgeline.abtest.startup.sitecustomize import RIDGELINE, STANDARD_LIBRARY, is_inside, is_installed
from ridgeline.abtest.versions import Version, differ, printable
from ridgeline.errors import InputError
from ridgeline.grouping import grouped

LIBRARIES = (".so", ".dylib")
IMPORTS_RIDGELINE = re.compile(rb"^\s*(from|import)\s+ridgeline\b", re.MULTILINE)
MAX_NAMED = 5


class Loaded(NamedTuple):
    """By one side. The paths are real ones."""

    version: Version
    modules: dict[str, str]
    files: list[str]


def _within(files: Iterable[str], tree: Path, beside: Path) -> set[Path]:
    """Those in `tree`, relative to it. The other tree may lie inside it."""
    inner = str(beside) if beside != tree and beside.is_relative_to(tree) else None
    mine = (file for file in files if is_inside(file, str(tree)) and not (inner and is_inside(file, inner)))
    return {Path(file).relative_to(tree) for file in mine if not is_installed(file)}


def _named(paths: Iterable[Path]) -> str:
    names = [printable(path) for path in sorted(paths)]
    return ", ".join(names[:MAX_NAMED]) + (f" and {len(names) - MAX_NAMED} more" if names[MAX_NAMED:] else "")


def check(old: Loaded, new: Loaded) -> list[str]:
    """Raises InputError if the two can't be told apart. Returns what a reader should know."""
    before, after = old.version.tree, new.version.tree
    if before == after:
        return []
    own = [_within(old.files, before, after), _within(new.files, after, before)]
    scripts = (tree / name for tree, names in zip((before, after), own, strict=True) for name in names)
    # We are in both processes ourselves, which matters only to a step that uses us.
    uses_us = any(not is_inside(str(path), RIDGELINE) and IMPORTS_RIDGELINE.search(_source(path)) for path in scripts)
    if not uses_us:
        old, new = (each._replace(files=[f for f in each.files if not is_inside(f, RIDGELINE)]) for each in (old, new))
    own = [_within(old.files, before, after), _within(new.files, after, before)]
    shared = _shared("old", old, new.version)
    _shared("new", new, old.version)
    _refuse_installed_copies(old, new)
    if not (ref := old.version.ref):
        return []
    if (built := [name for name in shared if {*name.suffixes} & {*LIBRARIES}]) and old.version.to_rebuild:
        sources = _named(path.relative_to(after) for path in old.version.to_rebuild)
        raise InputError(
            f"Both sides would run {_named(built)}, as it was built in the work tree, but {sources} changed since "
            f"{ref}. Build {ref} in a folder of its own, and name the file in each: old/bench.py:step bench.py:step."
        )
    return list(_notes(old.version, after, own, shared))


def _source(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.suffix == ".py" else b""
    except OSError:
        return b""


def _shared(role: str, side: Loaded, other: Version) -> set[Path]:
    """What it ran from the other tree, and has no version of its own of."""
    tree, shared = side.version.tree, set()
    for name in _within(side.files, other.tree, tree):
        theirs, ours = other.tree / name, tree / name
        if ours.resolve() == theirs or not (ours.exists() or side.version.ref):
            shared.add(name)
        elif differ(ours, theirs):
            way_out = "Find it from __file__, or import it, and not by an absolute path."
            if is_inside(str(theirs), RIDGELINE):
                way_out = "Both sides run in this copy of Ridgeline, so save a profile with each and compare those."
            raise InputError(
                f"The {role} side, {side.version.name}, ran the other side's {printable(name)}, so the comparison "
                f"would miss what changed in it. {way_out}"
            )
    return shared


def _refuse_installed_copies(old: Loaded, new: Loaded) -> None:
    """As after `pip install .`, when both sides import a third copy of the package, and neither tree's."""
    files = set(old.files)
    common = [
        (name, Path(file))
        for name, file in old.modules.items()
        if new.modules.get(name) == file and file in files and file.endswith(".py")
        if "site-packages" in file or not is_inside(file, STANDARD_LIBRARY)
    ]
    trees = old.version.tree, new.version.tree
    homes = {
        folder.relative_to(tree)
        for tree, version in zip(trees, (old.version, new.version), strict=True)
        for folder in (tree, version.file.parent, *_package_folders(tree))
    }
    for package, modules in grouped(common, lambda module: module[0].partition(".")[0]).items():
        # Each file's path from the folder that holds its package.
        inner = {Path(*file.parts[-name.count(".") - 1 - (file.stem == "__init__") :]): file for name, file in modules}
        for home in homes:
            if not any((tree / home / name).exists() for tree in trees for name in (package, f"{package}.py")):
                continue
            twins = {name: [tree / home / name for tree in trees] for name in inner}
            changed = [name for name, pair in twins.items() if all(map(Path.is_file, pair)) and differ(*pair)]
            # A stale copy matches neither tree in what changed, and a stranger of the same name has other files.
            is_copy = any(not differ(inner[name], twin) for name in changed for twin in twins[name])
            is_copy |= sum(pair[1].is_file() for pair in twins.values()) > max(1, len(inner) / 2)
            if changed and is_copy:
                raise InputError(
                    f"Both sides import {package} from one installed copy, so the comparison would miss the change in "
                    f"{_named(home / name for name in changed)}. Install it with `pip install -e`, or put "
                    f"{'its folder' if home == Path() else printable(home)} on PYTHONPATH."
                )


def _package_folders(tree: Path) -> Iterator[Path]:
    """Where a project keeps its packages, as in src/ or libs/core/src/."""
    for pattern in ("src", "lib", "python", "*/src", "*/*/src"):
        yield from tree.glob(pattern)
    for pattern in ("*/pyproject.toml", "*/setup.py", "*/*/pyproject.toml", "*/*/setup.py"):
        yield from (file.parent for file in tree.glob(pattern))


def _notes(old: Version, work_tree: Path, own: list[set[Path]], shared: set[Path]) -> Iterator[str]:
    if borrowed := own[0] & set(old.borrowed):
        if own[0] == borrowed:
            raise InputError(
                f"{_named(borrowed)} isn't in {old.ref}, and imports nothing that is, so both sides would run the "
                "same code. Name a commit that has the code to compare with."
            )
        yield f"The commit lacks the benchmark, so its code ran under the one in the work tree: {_named(borrowed)}."
    if shared:
        yield f"Git doesn't track some of the code, so both sides ran what is in the work tree: {_named(shared)}."
    if own[0] | shared == own[1] and not any(differ(old.tree / name, work_tree / name) for name in own[0]):
        yield f"The step imports {units.plural(len(own[1]), 'file')} of the repository, and none has changed."
