"""A matrix product."""

import torch
from torch import Tensor

from ridgeline.errors import InputError
from ridgeline.kernels import checks, rungs
from ridgeline.kernels.dispatch import Kernel


def reference(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def _strided(t: Tensor) -> tuple[Tensor, int, int]:
    """Packing reads any matrix whose rows or whose columns are dense."""
    row, column = t.stride()
    if (row == 1 or column == 1) and t.data_ptr() % checks.FLOAT_BYTES == 0:
        return t, row, column
    return checks.dense(t), t.shape[1], 1


def _run(a: Tensor, b: Tensor, out: Tensor) -> None:
    (M, K), N = a.shape, b.shape[1]
    if K == 0:
        out.zero_()
        return
    (a, a_row, a_column), (b, b_row, b_column) = _strided(a), _strided(b)
    multiply = rungs.function("matmul/packed.c", "matmul", "ppnnpnnnnni")
    operands = a.data_ptr(), a_row, a_column, b.data_ptr(), b_row, b_column
    rungs.check_status(multiply(out.data_ptr(), *operands, M, K, N, torch.get_num_threads()))


_KERNEL = Kernel("matmul", "Tensor a, Tensor b", _run, reference)


def matmul(a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Tensor:
    """[M, K] times [K, N]. Either may be a transposed view, which isn't copied."""
    checks.floats("matmul", "a", a, "M, K")
    checks.floats("matmul", "b", b, "K, N")
    (M, K), (depth, N) = a.shape, b.shape
    if depth != K:
        raise InputError(f"matmul: the shapes {[M, K]} and {[depth, N]} don't fit: b needs {K} rows.")
    return _KERNEL((M, N), out, a, b)
