"""The same problems in PyTorch, NumPy and oneDNN, each at its best: outputs preallocated, weights re-laid once."""

import ctypes
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import scipy.special
import torch
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional as F

from ridgeline.hardware.library import operator, using_threads
from ridgeline.ladder import answers
from ridgeline.ladder.contenders import Contender
from ridgeline.ladder.problems import Problem, Shape

Run = Callable[[], object]
Array = np.ndarray[Any, np.dtype[np.float32]]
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


TORCH: dict[str, Callable[..., Tensor]] = {
    "matmul": lambda out, a, b: torch.mm(a, b, out=out),
    "linear": lambda out, x, weight, bias: F.linear(x, weight, bias),
    "softmax": lambda out, x: torch.softmax(x, -1, out=out),
    "layernorm": lambda out, x, weight, bias: F.layer_norm(x, weight.shape, weight, bias),
    "gelu": lambda out, x: F.gelu(x, out=out),  # type: ignore[call-arg]
    "gelu-tanh": lambda out, x: F.gelu(x, approximate="tanh", out=out),  # type: ignore[call-arg]
    "attention": lambda out, q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    "maxpool": lambda out, x, size: F.max_pool2d(x, size),
    "add-relu": lambda out, x, y: torch.add(x, y, out=out).relu_(),
    "conv": lambda out, x, weight: F.conv2d(x, weight),
    "reduction": lambda out, x: torch.sum(x, 0, keepdim=True, out=out),
}


def _softmax(out: Array, x: Array) -> Array:
    np.exp(np.subtract(x, x.max(-1, keepdims=True), out=out), out=out)
    out /= out.sum(-1, keepdims=True)
    return out


def _layernorm(out: Array, x: Array, weight: Array, bias: Array) -> Array:
    np.subtract(x, x.mean(-1, keepdims=True), out=out)
    out *= 1 / np.sqrt((out[:, None] @ out[..., None])[:, 0] / x.shape[-1] + 1e-5)
    out *= weight
    return np.add(out, bias, out=out)


def _gelu_tanh(out: Array, x: Array) -> Array:
    np.multiply(x, x, out=out)
    out *= 0.044715 * math.sqrt(2 / math.pi)
    out += math.sqrt(2 / math.pi)
    np.tanh(np.multiply(out, x, out=out), out=out)
    out += 1
    out *= 0.5
    return np.multiply(out, x, out=out)


def _attention(out: Array, q: Array, k: Array, v: Array) -> Array:
    T, D = q.shape[-2:]
    mask, scores = np.triu(np.full((T, T), -np.inf, np.float32), 1), np.empty((T, T), np.float32)
    for head in np.ndindex(q.shape[:2]):
        np.matmul(q[head] * D**-0.5, k[head].T, out=scores)
        scores += mask
        np.matmul(_softmax(scores, scores), v[head], out=out[head])
    return out


def _maxpool(out: Array, x: Array, size: int) -> Array:
    rows, columns = out.shape[-2:]
    tall = x[0, 0, : rows * size].reshape(rows, size, -1).max(1)
    out[0, 0] = tall[:, : columns * size : size]
    for across in range(1, size):
        np.maximum(out, tall[:, across : columns * size : size], out=out)
    return out


def _conv(out: Array, x: Array, weight: Array) -> Array:
    """Each window becomes a column, and the whole is one matmul."""
    windows = sliding_window_view(x, weight.shape[2:], axis=(2, 3))
    columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), weight[0].size, -1)
    np.matmul(weight.reshape(len(weight), -1), columns, out=out.reshape(*out.shape[:2], -1))
    return out


_NUMPY: dict[str, Callable[..., Array]] = {
    "matmul": lambda out, a, b: np.matmul(a, b, out=out),
    "linear": lambda out, x, weight, bias: np.add(np.matmul(x, weight.T, out=out), bias, out=out),
    "softmax": _softmax,
    "layernorm": _layernorm,
    "gelu": lambda out, x: np.multiply(scipy.special.ndtr(x, out=out), x, out=out),
    "gelu-tanh": _gelu_tanh,
    "attention": _attention,
    "maxpool": _maxpool,
    "add-relu": lambda out, x, y: np.maximum(np.add(x, y, out=out), 0, out=out),
    "conv": _conv,
}


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Run:
    laid_out = operator("mkldnn::_reorder_linear_weight")(weight, len(x))
    return partial(operator("mkldnn::_linear_pointwise").default, x, laid_out, bias, "none", [], "")


def _onednn_conv(x: Tensor, weight: Tensor) -> Run:
    """Channels last is a layout that oneDNN computes in, so no call spends time on reordering."""
    x, settings = x.contiguous(memory_format=torch.channels_last), ([0, 0], [1, 1], [1, 1], 1)
    laid_out = operator("mkldnn::_reorder_convolution_weight")(weight, *settings, list(x.shape))
    convolve = operator("mkldnn::_convolution_pointwise").default
    return partial(convolve, x, laid_out, None, *settings, "none", [], "")


def _onednn_add_relu(x: Tensor, y: Tensor) -> Run:
    x, y, out = x.to_mkldnn(), y.to_mkldnn(), x.to_mkldnn()
    return lambda: torch.add(x, y, out=out).relu_()


# torch has no way through to oneDNN's layernorm, tanh GELU or attention.
_ONEDNN: dict[str, Callable[..., Run]] = {
    "matmul": lambda a, b: partial(F.linear, a.to_mkldnn(), b.T.contiguous().to_mkldnn()),
    "linear": _onednn_linear,
    "softmax": lambda x: partial(torch.softmax, x.to_mkldnn(), -1),
    "gelu": lambda x: partial(F.gelu, x.to_mkldnn()),
    "maxpool": lambda x, size: partial(F.max_pool2d, x.to_mkldnn(), size),
    "add-relu": _onednn_add_relu,
    "conv": _onednn_conv,
}


def has_onednn(problem: Problem) -> bool:
    return problem.name in _ONEDNN and bool(torch.backends.mkldnn.is_available())


def onednn(problem: Problem, shape: Shape, given: Sequence[Tensor]) -> Run:
    return _ONEDNN[problem.name](*given, *answers.scalars(problem, shape))


def libraries(problem: Problem, shape: Shape, given: Sequence[Tensor], out: Tensor) -> Iterator[Contender]:
    scalars = answers.scalars(problem, shape)
    yield Contender("PyTorch", "", partial(TORCH[problem.name], out, *given, *scalars))
    yield Contender("NumPy", "", partial(_NUMPY[problem.name], *(t.numpy() for t in (out, *given)), *scalars))
    if has_onednn(problem):
        yield Contender("oneDNN", "", onednn(problem, shape, given))
