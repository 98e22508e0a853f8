"""The same problems in PyTorch, NumPy and oneDNN, on equal terms with ours."""

import ctypes
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from ridgeline.hardware.library import using_threads
from ridgeline.kernels import contenders
from ridgeline.kernels.contenders import Contender, Run
from ridgeline.kernels.folders import Problem, Shape

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


@contextmanager
def level_field(threads: int) -> Iterator[None]:
    """Equal threads for all, and an allocator that keeps what is freed, for the ops that have no out=.

    Otherwise glibc hands large blocks back, and such an op mostly times page faults. That setting outlasts this.
    """
    if sys.platform == "linux":
        with suppress(AttributeError):
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(M_MMAP_MAX, 0), mallopt(M_TRIM_THRESHOLD, -1)
    with using_threads(threads), threadpool_limits(threads, "blas"), torch.no_grad():
        yield


def has_onednn(problem: Problem) -> bool:
    return bool(contenders.of(problem).onednn and torch.backends.mkldnn.is_available())


def onednn(problem: Problem, shape: Shape, given: Sequence[Tensor]) -> Run:
    prepare = contenders.of(problem).onednn
    assert prepare
    return prepare(*given, *problem.scalars(shape))


def libraries(problem: Problem, shape: Shape, given: Sequence[Tensor], out: Tensor) -> Iterator[Contender]:
    theirs, scalars = contenders.of(problem), problem.scalars(shape)
    yield Contender("PyTorch", "", partial(theirs.torch, out, *given, *scalars))
    if theirs.numpy:
        yield Contender("NumPy", "", partial(theirs.numpy, *(t.numpy() for t in (out, *given)), *scalars))
    if has_onednn(problem):
        yield Contender("oneDNN", "", onednn(problem, shape, given))
