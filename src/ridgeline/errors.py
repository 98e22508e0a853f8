"""The ways a run can go wrong. The command line maps each to an exit status."""

import warnings


class InputError(ValueError):
    """A mistake that the user can put right. The message names the cause and the way out."""


class UserCodeError(Exception):
    """The user's own model or script raised. `__cause__` holds their exception."""


class RidgelineWarning(UserWarning):
    """A result was produced, with a caveat."""


def warn(message: str) -> None:
    warnings.warn(message, RidgelineWarning, stacklevel=3)


def first_line(error: BaseException) -> str:
    """What another library's exception says, short enough to quote inside our own message."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
