"""The ways a run can go wrong. The command line maps each to an exit status."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

OUT_OF_MEMORY = ("can't allocate memory", "out of memory", "bad_alloc", "size calculation overflowed")


class InputError(ValueError):
    """A mistake that the user can put right. The message names the cause and the way out."""


class UserCodeError(Exception):
    """The user's own model or script raised. `__cause__` holds their exception."""


class RidgelineWarning(UserWarning):
    """A result was produced, with a caveat."""


def warn(message: str) -> None:
    warnings.warn(message, RidgelineWarning, stacklevel=3)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A file or folder that can't be read is the user's to put right."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror or first_line(error)}.") from None


def is_out_of_memory(error: BaseException) -> bool:
    refused = isinstance(error, RuntimeError) and any(text in str(error) for text in OUT_OF_MEMORY)
    return refused or isinstance(error, MemoryError)


def first_line(error: BaseException) -> str:
    """What another library's exception says, short enough to quote inside our own message."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    # A line that ends in a colon only announces the cause, as in "Validation error for field 'hidden_size':".
    last = next((at for at, line in enumerate(lines) if not line.endswith(":")), len(lines))
    return " ".join(line[:300] for line in lines[: last + 1][:4]) or type(error).__name__
