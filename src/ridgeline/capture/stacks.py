"""Turns live Python frames into records, and tells the user's own files from libraries'."""

import ast
import linecache
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, TypeAlias

from ridgeline.records import Frame, Site
from ridgeline.sites import GENERATED, INSTALLED, site_of

# (caller, code, line), with None above the outermost frame. A line that moves on shares its callers.
Stack: TypeAlias = "tuple[Any, CodeType, int] | None"

OURS = f"{Path(__file__).parent.parent}/"
STANDARD = Path(sysconfig.get_path("stdlib"))
FRAMEWORKS = ("torch", "transformers")  # nobody's own, even if they are installed from a checkout
LOOPS = ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


def stack_of(frame: FrameType | None) -> Stack:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    stack: Stack = None
    for frame in reversed(frames):
        if not frame.f_code.co_filename.startswith(OURS):
            stack = stack, frame.f_code, frame.f_lineno or 0
    return stack


def _loops(node: ast.AST, header: int | None, found: dict[int, int | None]) -> None:
    if isinstance(node, (*LOOPS, ast.FunctionDef, ast.AsyncFunctionDef)):
        header = node.lineno if isinstance(node, LOOPS) else None
        found.update(dict.fromkeys(range(node.lineno, (node.end_lineno or node.lineno) + 1), header))
    for child in ast.iter_child_nodes(node):
        _loops(child, header, found)


@cache
def _loop_headers(path: str) -> dict[int, int | None]:
    found: dict[int, int | None] = {}
    with suppress(SyntaxError, ValueError, RecursionError):  # it was edited as it ran
        _loops(ast.parse("".join(linecache.getlines(path))), None, found)
    return found


class Locator:
    """`package` is the user's own even if it is installed. Paths are relative to the first of `roots` that holds them.

    With `below_here`, the frames that are running now are left off every stack.
    """

    def __init__(self, roots: Iterable[Path] = (), package: str | None = None, *, below_here: bool = False) -> None:
        self.roots, self.package = [*roots] or [Path.cwd()], package
        self.paths: dict[str, str] = {}  # of the user's files, by the names that reports give them
        self._files: dict[str, tuple[str, str | None]] = {}
        self._frames: dict[tuple[CodeType, int], Frame] = {}
        self._sites: dict[tuple[Frame, ...], Site] = {}
        self._above = 0
        if below_here:
            self._above = len(self.frames(stack_of(sys._getframe())))

    def file(self, path: str) -> tuple[str, str | None]:
        """Its relative name, and its library."""
        if path not in self._files:
            self._files[path] = name, library = self._place(path)
            if library is None:
                self.paths[name] = path
        return self._files[path]

    def is_library(self, path: str) -> bool:
        return self.file(path)[1] is not None

    def _place(self, path: str) -> tuple[str, str | None]:
        if GENERATED.search(path):
            return Path(path).name, "transformers" if "transformers_modules" in path else "torch"
        if path.startswith("<") and not path.startswith("<ipython-input"):  # as in <frozen runpy> and <string>
            return path, path.removeprefix("<frozen ").partition(".")[0].strip("<>")
        whole = Path(path).absolute()
        if installed := INSTALLED.match(whole.as_posix()):
            name = installed[1]
        elif whole.is_relative_to(STANDARD):
            name = whole.relative_to(STANDARD).as_posix()
        else:
            name = self._in_framework(whole) or ""
        if not name:
            homes = (root for root in (*self.roots, *map(Path, sys.path)) if root != root.parent)
            home = next((root for root in homes if whole.is_relative_to(root)), whole.parent)
            return whole.relative_to(home).as_posix(), "runpy" if whole.parts[-2:] == ("bin", "ridgeline") else None
        library = name.partition("/")[0].removesuffix(".py")
        return name, None if library == self.package else library

    @staticmethod
    def _in_framework(path: Path) -> str | None:
        files = (getattr(sys.modules.get(name), "__file__", None) for name in FRAMEWORKS)
        home = next((Path(file).parent for file in files if file and path.is_relative_to(Path(file).parent)), None)
        return path.relative_to(home.parent).as_posix() if home else None

    def _frame(self, code: CodeType, line: int) -> Frame:
        if (frame := self._frames.get((code, line))) is None or frame.file != self.file(code.co_filename)[0]:
            name, library = self.file(path := code.co_filename)
            frame = Frame(name, line, code.co_name, library)
            if library is None:
                frame = frame._replace(text=linecache.getline(path, line).strip(), loop=_loop_headers(path).get(line))
            self._frames[code, line] = frame
        return frame

    def frames(self, stack: Stack) -> tuple[Frame, ...]:
        found = []
        while stack:
            stack, code, line = stack
            found.append(self._frame(code, line))
        return tuple(reversed(found))[self._above :]

    def site(self, frames: tuple[Frame, ...]) -> Site:
        if frames not in self._sites:
            self._sites[frames] = site_of(frames)
        return self._sites[frames]

    def here(self) -> Site:
        return self.site(self.frames(stack_of(sys._getframe())))
