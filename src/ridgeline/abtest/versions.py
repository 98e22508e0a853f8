"""The two versions of a step that are compared, and where each one's code lies."""

import filecmp
import os
from dataclasses import dataclass, field
from pathlib import Path

from ridgeline.errors import InputError
from ridgeline.workloads.targets import as_script


@dataclass(frozen=True)
class Version:
    name: str  # for reports, so it holds no absolute path
    file: Path
    function: str
    tree: Path  # the folder that holds its code
    folder: Path  # where it runs
    ref: str | None = None  # if `tree` is a copy of that commit
    borrowed: list[Path] = field(default_factory=list)  # what the commit lacks, and the copy has from the work tree
    to_rebuild: list[Path] = field(default_factory=list)  # the work tree's C and the like, where it differs


def parse(target: str) -> tuple[Path, str]:
    """The file, in its folder's real place, and the function."""
    file, function = as_script(target) or (Path(target), "")
    name = target.removesuffix(f":{function}")
    if not os.path.isfile(file):  # noqa: PTH113  # never raises
        raise InputError(f"There is no file {name}.")
    if not function:
        raise InputError(f"Name a function: {name}:function.")
    return file.absolute().parent.resolve() / file.name, function


def of_files(old: str, new: str) -> tuple[Version, Version]:
    """Each one's tree starts where the two paths part: main/ and branch/, for main/bench/a.py and branch/bench/a.py."""
    targets = parse(old), parse(new)
    trees = [file.parent for file, _ in targets]
    while trees[0] != trees[1] and trees[0].name == trees[1].name:
        trees = [tree.parent for tree in trees]

    def version(file: Path, function: str, tree: Path) -> Version:
        is_named = trees[0] != trees[1] and tree != Path.home().resolve()
        name = file.relative_to(tree.parent if is_named else tree)
        return Version(f"{printable(name)}:{function}", file, function, tree, Path.cwd())

    return version(*targets[0], trees[0]), version(*targets[1], trees[1])


def printable(name: Path | str) -> str:
    return os.fsencode(name).decode(errors="replace")


def differ(one: Path, other: Path) -> bool:
    try:
        return not filecmp.cmp(one, other, shallow=False)
    except OSError:
        return True
