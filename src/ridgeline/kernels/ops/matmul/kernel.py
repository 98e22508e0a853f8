"""The operator ridgeline::matmul, and its peers."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ridgeline.capture.internals.observers import unobserved
from ridgeline.capture.internals.tensors import increment_versions
from ridgeline.errors import InputError
from ridgeline.kernels import checks, rungs
from ridgeline.kernels.contenders import Contender, Contenders
from ridgeline.kernels.dispatch import Kernel
from ridgeline.kernels.shortcut import address

PACKED = "matmul/packed.c", "matmul"


def _run(a: Tensor, b: Tensor, out: Tensor) -> None:
    (M, K), N = a.shape, b.shape[1]
    if K == 0:
        out.zero_()
        return
    a_at, a_strides, b_at, b_strides = a.data_ptr(), a.stride(), b.data_ptr(), b.stride()
    # Packing reads any matrix whose rows or whose columns are dense.
    if 1 not in a_strides or a_at % checks.FLOAT_BYTES:
        a_at, a_strides = (a := checks.dense(a)).data_ptr(), (K, 1)
    if 1 not in b_strides or b_at % checks.FLOAT_BYTES:
        b_at, b_strides = (b := checks.dense(b)).data_ptr(), (N, 1)
    multiply = rungs.function(*PACKED)
    rungs.check_status(multiply(out.data_ptr(), a_at, *a_strides, b_at, *b_strides, M, K, N, torch.get_num_threads()))


_KERNEL = Kernel("matmul", "Tensor a, Tensor b", _run, torch.matmul)


def _directly(a: Tensor, b: Tensor, out: Tensor | None) -> Tensor | None:
    """None for anything out of the ordinary, which then gets the full checks."""
    if not (unobserved() and (a_at := address(a)) and (b_at := address(b)) and a.ndim == b.ndim == 2):
        return None
    (M, K), (depth, N) = a.shape, b.shape
    if depth != K or not M * K * N:
        return None
    out = a.new_empty(M, N) if out is None else out
    if not (at := address(out)) or out.shape != (M, N):
        return None
    if a_at - 4 * M * N < at < a_at + 4 * M * K or b_at - 4 * M * N < at < b_at + 4 * K * N:
        return None
    increment_versions((out,))
    rungs.check_status(rungs.function(*PACKED)(at, a_at, K, 1, b_at, N, 1, M, K, N, torch.get_num_threads()))
    return out


def matmul(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """[M, K] times [K, N]. Either may be a transposed view, which isn't copied."""
    if (result := _directly(a, b, out)) is not None:
        return result
    checks.floats("matmul", "a", a, ("M", "K"))
    checks.floats("matmul", "b", b, ("K", "N"))
    (M, K), (depth, N) = a.shape, b.shape
    if depth != K:
        raise InputError(f"matmul: the shapes {[M, K]} and {[depth, N]} don't fit: b needs {K} rows.")
    return _KERNEL((M, N), out, (a, b))


def _packed(out: Tensor, a: Tensor, b: Tensor) -> Iterator[Contender]:
    yield Contender("packed", "operands copied into panels", partial(matmul, a, b, out=out))
    for name, operands in (("a", (a.T.contiguous().T, b)), ("b", (a, b.T.contiguous().T))):
        yield Contender(f"packed, {name}.T", f"{name} is stored transposed", partial(matmul, *operands, out=out))


MATMUL = Contenders(
    reference=torch.matmul,
    torch=lambda out, a, b: torch.mm(a, b, out=out),
    numpy=lambda out, a, b: np.matmul(a, b, out=out),
    onednn=lambda a, b: partial(F.linear, a.to_mkldnn(), b.T.contiguous().to_mkldnn()),
    top=_packed,
)
