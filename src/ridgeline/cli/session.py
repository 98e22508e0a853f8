"""What every command does around its work: progress, warnings, a clean stdout and exit statuses."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import TracebackType

import typer

from ridgeline import progress
from ridgeline.errors import InputError, RidgelineWarning, UserCodeError
from ridgeline.report.terminal import console, say
from ridgeline.report.text import plain

CHECK_FAILED, BAD_INPUT, USER_CODE_RAISED, OUR_FAULT, INTERRUPTED = 1, 2, 3, 70, 130
PACKAGE = Path(__file__).parent.parent


def show_output(output: str) -> None:
    """What another program wrote, such as a compiler."""
    for line in output.expandtabs().splitlines():
        say(line)


@contextmanager
def handling_errors() -> Iterator[None]:
    """Every command runs inside it."""
    try:
        yield
    except InputError as error:
        show_output("".join(getattr(error, "__notes__", ())))
        say(str(error), "Error: ", "bold red")
        raise typer.Exit(BAD_INPUT) from None
    except UserCodeError as error:
        cause = error.__cause__ or error
        traceback.print_exception(type(cause), cause, _users_frames(cause.__traceback__))
        raise typer.Exit(USER_CODE_RAISED) from None
    except KeyboardInterrupt:
        say("Interrupted.")
        raise typer.Exit(INTERRUPTED) from None
    except (typer.Exit, BrokenPipeError):
        raise
    except Exception:  # Python's own status for this is 1, which CI would read as a failed check
        traceback.print_exc()
        raise typer.Exit(OUR_FAULT) from None


def _users_frames(frames: TracebackType | None) -> TracebackType | None:
    """Skips the frames through which we called the user's code."""
    while frames:
        file = frames.tb_frame.f_code.co_filename
        if not (Path(file).is_relative_to(PACKAGE) or file.startswith("<frozen") or file.endswith("contextlib.py")):
            break
        frames = frames.tb_next
    return frames


@contextmanager
def working() -> Iterator[None]:
    """Shows progress and warnings on stderr. Whatever the workload prints goes there too."""
    with _stdout_to_stderr(), _showing_progress(), warnings.catch_warnings():
        show_others = warnings.showwarning
        shown = set()

        def show(message: Warning | str, category: type[Warning], *rest: object, **more: object) -> None:
            if not issubclass(category, RidgelineWarning):
                show_others(message, category, *rest, **more)  # type: ignore[arg-type]
            elif str(message) not in shown:
                shown.add(str(message))
                say(str(message), "Warning: ", "yellow")

        warnings.showwarning = show
        yield


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Swaps the descriptor as well, to catch what C code and child processes write."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def _showing_progress() -> Iterator[None]:
    """One line that is rewritten in place. A spinner's thread would compete with what is being timed."""
    in_place = sys.stderr.isatty()
    last = [""]

    def show(description: str) -> None:
        topic = description.partition(",")[0]
        if in_place:
            width = console(stderr=True).width - 5
            print(f"\x1b[K\x1b[2m{plain(description)[:width]}...\x1b[0m", end="\r", file=sys.stderr, flush=True)
        elif topic != last[0]:
            say(f"{topic}...")
        last[0] = topic

    try:
        with progress.listening(show):
            yield
    finally:
        clear_progress()


def clear_progress() -> None:
    if sys.stderr.isatty():
        print("\x1b[K", end="", file=sys.stderr, flush=True)
