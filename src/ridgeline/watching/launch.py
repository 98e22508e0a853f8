"""Becomes the script: the same process, in a fresh interpreter, so its signals and its exit status are its own."""

import builtins
import json
import os
import pkgutil
import runpy
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from importlib.machinery import SourceFileLoader
from pathlib import Path
from time import perf_counter
from types import ModuleType, TracebackType
from typing import TYPE_CHECKING, NoReturn

from ridgeline.capture.stacks import OURS, Locator
from ridgeline.errors import first_line, is_out_of_memory
from ridgeline.records.script import Ending
from ridgeline.watching import naming
from ridgeline.watching.channel import Channel
from ridgeline.watching.imports import Imports
from ridgeline.watching.messages import Note, Report
from ridgeline.watching.options import Options

if TYPE_CHECKING:
    from ridgeline.watching.window import Window

# The working folder comes off the path, where the user's files could hide our imports.
START = "import sys; sys.flags.safe_path or sys.path.pop(0); from ridgeline.watching.launch import main; main()"


def become(options: Options, reporter: int, workers: int) -> NoReturn:
    """Takes the descriptors of the two sockets that lead to the reporter."""
    for descriptor in (reporter, workers):
        os.set_inheritable(descriptor, True)
    given = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    flags = given[:-1] if given[-1:] == ["-m"] else given  # as torchrun's -u
    sys.stdout.flush()
    os.execv(sys.executable, [sys.executable, *flags, "-c", START, json.dumps([asdict(options), reporter, workers])])


class _Script:
    def __init__(self, options: Options, reporter: int, workers: int) -> None:
        self._options, self._channel, self._workers = options, Channel(reporter), socket.socket(fileno=workers)
        self._workers.set_inheritable(False)
        self._home = Path.cwd() if options.is_module else Path(options.target).resolve().parent
        self._locator = Locator(
            [Path.cwd(), self._home], options.target.partition(".")[0] if options.is_module else None
        )
        script = None if options.is_module else Path(options.target)
        self._named = naming.NamedStep(options.step or "", script) if options.names_code else None
        self._imports = Imports(self._named, self._locator.is_library)
        self._window: Window | None = None
        self._uses_torch = False
        self._process, self._start_s = os.getpid(), perf_counter()

    def _attach(self, _: object) -> None:
        self._uses_torch, start_s = True, perf_counter()
        if os.getpid() != self._process or threading.current_thread() is not threading.main_thread():
            return
        try:
            from ridgeline.watching.attaching import attach
            from ridgeline.watching.window import Window

            self._window = Window(self._options, self._channel, self._locator, self._start_s)
            self._window.ledger.pause((start_s, perf_counter()))
            attach(self._window, self._imports, self._locator, self._workers)
        except Exception as error:
            self._channel.send([Note(f"Ridgeline couldn't watch the script: {first_line(error)}")])

    def run(self) -> None:
        options, main = self._options, ModuleType("__main__")
        sys.meta_path.insert(0, self._imports)
        self._imports.after("torch", self._attach)
        if self._named:
            vars(builtins).setdefault(naming.MARK, lambda: None)
        sys.orig_argv[-3:] = [*["-m"] * options.is_module, options.target, *options.arguments]
        sys.argv = ["-m" if options.is_module else options.target, *options.arguments]
        vars(main).update(__builtins__=builtins, __annotations__={})
        sys.modules["__main__"] = sys.modules["__mp_main__"] = main  # our import of multiprocessing made that alias
        path = os.path.join(Path.cwd(), options.target)  # noqa: PTH118  # Python keeps any "./" in it
        if not options.is_module and pkgutil.get_importer(path):  # a folder or an archive
            sys.path.insert(0, path)
            runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
            return
        if not sys.flags.safe_path:
            sys.path.insert(0, str(self._home))
        if options.is_module:
            runpy._run_module_as_main(options.target)  # type: ignore[attr-defined]
            return
        vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
        source = Path(path).read_bytes()
        exec(
            self._named.compile(source, path) if self._named else compile(source, path, "exec", dont_inherit=True),
            vars(main),
        )

    def finish(self, ending: Ending) -> None:
        if os.getpid() != self._process:
            return
        with suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
        if self._window:
            self._window.finish(ending)
        else:
            self._channel.report(Report(is_final=True, ending=ending, uses_torch=self._uses_torch))
        if self._channel.status and ending in ("finished", "stopped"):  # the report couldn't be written
            sys.exit(self._channel.status)


def _without_our_frames(frames: TracebackType | None) -> TracebackType | None:
    kept = []
    while frames:
        if not frames.tb_frame.f_code.co_filename.startswith((f"{OURS}watching", f"{OURS}capture")):
            kept.append(frames)
        frames = frames.tb_next
    for each in reversed(kept):
        frames = TracebackType(frames, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return frames


def main() -> None:
    options, reporter, workers = json.loads(sys.argv[1])
    script = _Script(Options(**options), reporter, workers)
    try:
        script.run()
    except SystemExit as error:
        script.finish("stopped" if type(error).__name__ == "Stopped" else "failed" if error.code else "finished")
        raise
    except BaseException as error:
        sys.excepthook(type(error), error.with_traceback(_without_our_frames(error.__traceback__)), error.__traceback__)
        sys.excepthook = lambda *_: None  # Python then only sets the exit status
        is_interrupted = isinstance(error, KeyboardInterrupt)
        script.finish("interrupted" if is_interrupted else "out of memory" if is_out_of_memory(error) else "failed")
        raise
    script.finish("finished")
