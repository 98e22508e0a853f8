"""Asks git about a repository, and copies a commit out of it. Nothing here writes to the repository or runs a hook."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ridgeline.errors import InputError

# Set for a hook that runs us, they would name its repository and index whichever folder is asked about.
LOCAL_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")
SWITCHED_OFF = ("core.fsmonitor", "core.splitIndex", "core.sparseCheckout", "index.sparse", "submodule.recurse")
SUBMODULE, LINK = "160000", "120000"
LARGE_BYTES = 2**24  # weights and data sets. One that hasn't changed is linked to, and not copied


class GitError(InputError):
    pass


@dataclass(frozen=True)
class Repository:
    root: Path
    scratch: Path

    @classmethod
    def holding(cls, file: Path, scratch: Path) -> "Repository":
        try:
            root = cls(file.parent, scratch)._run("rev-parse", "--show-toplevel").removesuffix("\n")
        except GitError as error:
            if "not a git repository" not in str(error):
                raise
            raise InputError(
                f"--against needs a git repository, and {file.name} isn't in one. "
                "To compare two folders, name a file in each: old/bench.py:step new/bench.py:step."
            ) from None
        return cls(Path(root).resolve(), scratch)

    def _run(self, *arguments: str, given: str = "", index: Path | None = None) -> str:
        settings = [f"core.hooksPath={self.scratch / 'no-hooks'}", *(f"{name}=false" for name in SWITCHED_OFF)]
        env = {name: value for name, value in os.environ.items() if name not in LOCAL_VARIABLES}
        env |= {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"} | ({"GIT_INDEX_FILE": str(index)} if index else {})
        command = ["git", *(part for setting in settings for part in ("-c", setting)), *arguments]
        try:
            done = subprocess.run(command, cwd=self.root, env=env, input=os.fsencode(given), capture_output=True)
        except OSError as error:
            raise InputError(f"--against needs git on PATH, and can't run it: {error.strerror}.") from None
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())
            raise GitError(f"git failed: {said[:500] or f'status {done.returncode}'}")
        return os.fsdecode(done.stdout)

    def _list(self, verb: str, *arguments: str) -> list[str]:
        return self._run(verb, "-z", *arguments).split("\0")[:-1]

    def _find(self, ref: str) -> str | None:
        try:  # in two steps, since a suffix would become part of the text in :/text
            found = self._run("rev-parse", "--verify", "--quiet", ref).strip()
            return self._run("rev-parse", "--verify", "--quiet", f"{found}^{{commit}}").strip()
        except GitError:
            return None

    def commit(self, ref: str) -> str:
        if not ref.strip() or ref.startswith(("-", "^")):
            raise InputError(f"--against takes a branch, tag or commit, such as main or HEAD~1, not {ref!r:.60}.")
        if found := self._find(ref):
            return found
        remotes = self._run("remote").split()
        if known := next((name for remote in remotes if self._find(name := f"{remote}/{ref}")), None):
            way_out = f"Did you mean {known}?"
        elif self._run("rev-parse", "--is-shallow-repository").strip() == "true":
            way_out = "This is a shallow clone, so fetch it first. With actions/checkout, raise fetch-depth."
        else:
            way_out = "`git branch --all` and `git tag` list the names that it has."
        raise InputError(f"Unknown ref {ref!r:.80}: this repository has no such branch, tag or commit. {way_out}")

    def changed(self, commit: str) -> list[str]:
        """The files that may differ in the work tree. `git diff` is surer, but it refreshes the index."""
        return self._list("diff-index", "--name-only", "--no-renames", commit, "--")

    def tracked(self) -> list[str]:
        return self._list("ls-files")

    def untracked(self) -> list[str]:
        return self._list("ls-files", "--others", "--exclude-standard")

    def ignored(self) -> list[str]:
        """A folder stands for all inside it."""
        return self._list("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")

    def copy(self, commit: str, tree: Path) -> dict[str, str]:
        """As a checkout has it, which `git archive` doesn't. Returns the commit of each submodule."""
        changed, submodules, wanted, large, links = set(self.changed(commit)), {}, [], [], []
        for entry in self._list("ls-tree", "-r", "--long", commit):
            facts, _, name = entry.partition("\t")
            mode, _, identity, _ = facts.split()
            here = self.root / name
            if mode == SUBMODULE:
                submodules[name] = identity
            elif name not in changed and here.suffix != ".py" and mode != LINK and _size(here) > LARGE_BYTES:
                large.append(name)
            else:
                wanted.append(name)
                links += [name] * (mode == LINK)
        tree.mkdir(parents=True, exist_ok=True)
        index = self.scratch / "index"
        index.unlink(missing_ok=True)
        self._run("read-tree", commit, index=index)
        names = "".join(f"{name}\0" for name in wanted)
        self._run(f"--work-tree={tree}", "checkout-index", "-z", "--stdin", given=names, index=index)
        for name in large:
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).symlink_to(self.root / name)
        for name in links:
            if (link := tree / name).is_symlink():
                target = Path(os.path.normpath((self.root / name).parent / link.readlink()))
                link.unlink()  # it must neither lose what lies outside the repository, nor lead back to the work tree
                link.symlink_to(tree / target.relative_to(self.root) if target.is_relative_to(self.root) else target)
        return submodules


def _size(path: Path) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0  # noqa: PTH113, PTH202  # never raises
