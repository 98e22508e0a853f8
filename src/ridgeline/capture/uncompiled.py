"""Keeps a function out of Dynamo's sight. torch.compiler.disable would import Dynamo, which takes seconds."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])


def never_compiled(function: F) -> F:
    """Nor what it calls. After a graph break it may run inside a compiled region, where Dynamo would compile it too."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function
