"""Lays a commit out in a scratch folder, so that its step runs there as it would in the work tree."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ridgeline.abtest.git import GitError, Repository
from ridgeline.abtest.startup.sitecustomize import is_installed
from ridgeline.abtest.versions import Version, differ, parse, printable
from ridgeline.errors import InputError
from ridgeline.progress import stage

COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".hip", ".mm", ".pyx", ".pxd", ".rs", ".f90")


@dataclass
class _Differences:
    """Places in the work tree."""

    added: list[Path] = field(default_factory=list)  # tracked or not
    ignored: list[Path] = field(default_factory=list)
    changed: list[Path] = field(default_factory=list)


def against(target: str, ref: str, scratch: Path) -> tuple[Version, Version]:
    file, function = parse(target)
    file = file.resolve()
    repository = Repository.holding(file, scratch)
    commit, root = repository.commit(ref), repository.root
    label = commit[:7] if commit.startswith(ref.lower()) else printable(ref)
    stage(f"Copying {label}")
    tree, found = scratch / "commit" / (root.name or "root"), _Differences()

    def twin(path: Path) -> Path:
        return tree / path.relative_to(root)

    _copy(repository, commit, tree, found)
    for beside in _listing(root.parent):  # as in ../data
        _link(beside, tree.parent / beside.name)
    borrowed = _borrow(file, root, tree, found)
    # Python that isn't committed yet is the new side's. Anything else is data, or was built, and both sides need it.
    known = set() if borrowed else {root / name for name in repository.tracked()}
    _link_all([path for path in found.added if path not in known], found.ignored, root, tree)
    if (folder := Path.cwd()).is_relative_to(root):
        (folder := twin(folder)).mkdir(parents=True, exist_ok=True)
    to_rebuild = [path for path in found.changed if path.suffix in COMPILED and differ(path, twin(path))]
    name = f"{printable(file.relative_to(root))}:{function}"
    at = label if label == commit[:7] else f"{label} ({commit[:7]})"
    return (
        Version(f"{name} at {at}", twin(file), function, tree, folder, label, borrowed, to_rebuild),
        Version(f"{name} in the work tree", file, function, root, Path.cwd()),
    )


def _copy(repository: Repository, commit: str, tree: Path, found: _Differences) -> None:
    root = repository.root
    submodules = repository.copy(commit, tree)
    changed = repository.changed(commit)
    found.changed += [root / name for name in changed]
    found.added += [root / name for name in (*repository.untracked(), *changed) if not os.path.lexists(tree / name)]
    found.ignored += [root / name for name in repository.ignored()]
    for name, pinned in submodules.items():
        (tree / name).mkdir(parents=True, exist_ok=True)
        if (root / name / ".git").exists():
            inner = Repository(root / name, repository.scratch)
            try:
                _copy(inner, pinned, tree / name, found)
            except GitError as error:
                raise InputError(
                    f"Can't copy the submodule {printable(name)} as it was, at {pinned[:7]}. Fetch that commit in it. "
                    f"({error})"
                ) from None


def _borrow(file: Path, root: Path, tree: Path, found: _Differences) -> list[Path]:
    """A benchmark is often younger than the code that it measures. If its folder is too, its helpers come with it."""
    if (tree / file.relative_to(root)).is_file():
        return []
    wanted = {file}
    if not (tree / file.parent.relative_to(root)).exists():
        wanted |= {path for path in found.added if path.suffix == ".py" and path.is_relative_to(file.parent)}
        wanted |= set(file.parent.glob("*.py"))  # the folder may be an ignored one
    borrowed = sorted(path.relative_to(root) for path in wanted if path.is_file())
    for name in borrowed:
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / name, tree / name)
    return borrowed


def _link_all(added: list[Path], ignored: Iterable[Path], root: Path, tree: Path) -> None:
    has_code = {folder for path in added if path.suffix == ".py" for folder in (path, *path.parents)}
    links = set(ignored)
    for path in added:  # one link does for a whole folder of data
        inward = reversed([path, *path.parents[: len(path.relative_to(root).parts) - 1]])
        free = (each for each in inward if each not in has_code and not (tree / each.relative_to(root)).is_dir())
        if not is_installed(str(path)) and (outermost := next(free, None)):
            links.add(outermost)
    for path in sorted(links):
        _link_inside(path, tree / path.relative_to(root), tree)


def _link_inside(path: Path, place: Path, tree: Path) -> None:
    if path.name == "__pycache__" or not place.parent.resolve().is_relative_to(
        tree
    ):  # or it would write through a link
        return
    if place.is_dir() and not place.is_symlink():
        for inner in _listing(path):
            _link_inside(inner, place / inner.name, tree)
    else:
        _link(path, place)


def _link(path: Path, place: Path) -> None:
    with suppress(FileExistsError, NotADirectoryError):  # the commit's own stays
        place.parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(path)


def _listing(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []
