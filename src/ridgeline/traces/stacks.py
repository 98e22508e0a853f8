"""What Python was running on each thread at each moment of a trace.

The number in "train.py(12): step" is the line that the frame was on when the tracer first saw it: the first of the
`def`, or where a generator resumed. For a frame that is older than the recording it is where that began, which says
nothing of its work. Newer traces also give each call's "CallFrom", the line that is really running in its caller.
Before torch had that tracer, each op carried its whole "Call stack", with the lines that were running.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import msgspec
import numpy as np

from ridgeline.arrays import Flags, Floats, Ints, flags, mix, path_sums, pick
from ridgeline.records import Frame, Site
from ridgeline.sites import COLLECTOR, is_sign, site_of
from ridgeline.traces.frames import TOP_LEVEL, frame_of, native_text, place
from ridgeline.traces.table import MODULE, PythonCalls, Table

STARTS_RECORDING = re.compile(r"torch/(autograd|profiler)/profiler\.py\(\d+\): _?start_trace$")
CALLED_FROM = re.compile(r"(.*):(\d{1,9})", re.DOTALL)
MAX_FRAMES = 200  # of a stack, after those that tell nothing are dropped. Recursion keeps its two ends

Stack = tuple[Frame, ...]
Push = tuple[Frame | None, str, int, str]  # a call's frame; the user's file and line that made it; that line's text


class Nesting:
    """Intervals that nest, each before those inside it."""

    def __init__(self, start: Floats, end: Floats) -> None:
        self.start, self.end, self._ends = start, end, np.sort(end)
        position = np.arange(len(start))
        self.depth = position - np.searchsorted(self._ends, start, side="right")
        self._by_depth = np.sort(self.depth * len(start) + position)

    def _last(self, depth: Ints, up_to: Ints) -> Ints:
        count = max(1, len(self.start))
        found = pick(self._by_depth, np.searchsorted(self._by_depth, depth * count + up_to, side="right") - 1, -1)
        return np.where((depth >= 0) & (found >= 0), found % count, -1)

    def parents(self) -> Ints:
        return self._last(self.depth - 1, np.arange(len(self.start)))

    def innermost(self, time: Floats) -> Ints:
        begun = np.searchsorted(self.start, time, side="right")
        return self._last(begun - np.searchsorted(self._ends, time, side="right") - 1, begun - 1)


class Stacks:
    """`sites[0]` stands for no stack. Threads are laid end to end on one axis, so that one search serves them all."""

    def __init__(self, table: Table, extent: float) -> None:
        calls, self._lane = table.python, extent + 4
        self.is_traced = not table.has_op_stacks  # Python's own calls were timed, and not only the ops' stacks kept
        order = np.lexsort((-calls.length, calls.start, calls.thread))
        is_older = _older_than_recording(calls, table.python_names)
        start, end = (calls.thread * self._lane + at.clip(-1, extent + 1) for at in (calls.start, calls.end))
        order = order[(end > start)[order]]
        nesting, kind, is_older = Nesting(start[order], end[order]), calls.kind[order], is_older[order]
        del start, end, order  # there can be millions
        parent = nesting.parents()
        if self.is_traced:
            stacks, stack = _traced(table.python_names, kind * 2 + is_older, parent, nesting.depth)
        else:
            stacks, stack = [_written_out(text) for text, _ in table.python_names], kind
        numbers, read = {Site(): 0}, cache(site_of)
        site = np.array([numbers.setdefault(read(each), len(numbers)) for each in stacks], int)[stack]
        changes = site != pick(site, parent, 0)
        self._nesting, self._site = Nesting(nesting.start[changes], nesting.end[changes]), site[changes]
        self.sites = list(numbers)

    def __bool__(self) -> bool:
        return any(site.frames or site.library not in (None, "torch") for site in self.sites)

    def at(self, thread: Ints | int, time: Floats) -> Ints:
        """Positions in `sites`."""
        return pick(self._site, self._nesting.innermost(thread * self._lane + time), 0)

    def edges(self, thread: int) -> Floats:
        """The moments at which its site changes."""
        times = np.append(self._nesting.start, self._nesting.end) - thread * self._lane
        return np.asarray(times[(times >= 0) & (times < self._lane - 2)])


def _older_than_recording(calls: PythonCalls, names: Sequence[tuple[str | bytes, str | None]]) -> Flags:
    starts = flags(isinstance(name, str) and STARTS_RECORDING.search(name) for name, _ in names)[calls.kind]
    return calls.start < (calls.end[starts].min() if starts.any() else -np.inf)


def _plain(frame: Frame | None) -> Frame | None:
    """Of most of a library's frames, only the library matters."""
    if frame is None or not frame.library:
        return frame
    return frame._replace(line=0) if frame == COLLECTOR or is_sign(frame) else Frame("", 0, "", frame.library)


def _push(name: str, called_from: str | None, *, is_older: bool) -> Push:
    frame = _plain(frame_of(name))
    if frame and not frame.library:
        frame = frame._replace(line=0 if is_older or frame.function == TOP_LEVEL else frame.line, is_exact=False)
    caller = CALLED_FROM.fullmatch(called_from or "")
    file, library = place(caller[1]) if caller else ("", None)
    is_own = caller and (not library or file == f"{library}.py")
    return frame, file if is_own else "", int(caller[2]) if caller and is_own else 0, native_text(name)


def _pushed(stack: Stack, push: Push) -> Stack:
    frame, file, line, text = push
    if stack and not (caller := stack[-1]).library:
        if line and file == caller.file and not caller.is_exact:
            caller = caller._replace(line=line, is_exact=True)
        stack = (*stack[:-1], caller._replace(text=text))
    if frame is None:
        return stack
    if frame.library:  # since the user's last frame, a bare library counts once, where it came last
        since = max((at + 1 for at, each in enumerate(stack) if not each.library), default=0)
        is_bare = not frame.function
        stack = (*stack[:since], *(each for each in stack[since:] if not (is_bare and each == frame)))
    return (*stack[: MAX_FRAMES - 1], frame)


def _traced(
    names: Sequence[tuple[str | bytes, str | None]], kind: Ints, parent: Ints, depth: Ints
) -> tuple[list[Stack], Ints]:
    """The distinct stacks, and each call's. `kind` is twice a position in `names`, plus one for an older frame."""
    pushes: dict[Push, int] = {}
    numbers = np.zeros(2 * len(names), int)
    for key in np.flatnonzero(np.bincount(kind, minlength=1)).tolist():
        name, called_from = names[key // 2]
        numbers[key] = pushes.setdefault(_push(str(name), called_from, is_older=bool(key % 2)), len(pushes))
    push, listed = numbers[kind], list(pushes)
    _, firsts, path = np.unique(path_sums(parent, mix(push, depth)), return_index=True, return_inverse=True)
    stacks: list[Stack] = [()] * (len(firsts) + 1)  # the last is the one above the outermost frame
    firsts = np.sort(firsts)
    columns = path[firsts], pick(path, parent[firsts], -1), push[firsts]
    for own, above, pushed in zip(*(column.tolist() for column in columns), strict=True):
        stacks[own] = _pushed(stacks[above], listed[pushed])
    return stacks, path


def _written_out(text: str | bytes) -> Stack:
    """An op's own stack, innermost first. If it names modules or native functions, it came from the newer tracer."""
    names: str | list[str] = []
    with suppress(msgspec.DecodeError, UnicodeError):
        names = msgspec.json.decode(text, type=str | list[str])
    names = names.split(";") if isinstance(names, str) else names
    is_traced = any(name.startswith((MODULE, "<built-in ")) for name in names)
    stack: Stack = ()
    for name in reversed(names):
        stack = _pushed(stack, _push(name, None, is_older=False) if is_traced else (_plain(frame_of(name)), "", 0, ""))
    return stack
