"""The CPU's kernel set: the ladders' top rungs, and their backward passes."""

import ctypes
import math
import mmap
from contextlib import suppress

import torch
from torch import Tensor

from ridgeline.kernels import rungs
from ridgeline.kernels.ops import gelu, layernorm
from ridgeline.kernels.rungs import check_status

HUGE_PAGE = 2 * 2**20


def _at(*tensors: Tensor | None) -> list[int | None]:
    return [None if t is None else t.data_ptr() for t in tensors]


class CpuKernels:
    """Its results don't depend on the number of threads."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._embedding = rungs.function("embedding/gather.c", "embedding")
        self._embedding_backward = rungs.function("embedding/backward.c", "embedding_backward")
        self._layernorm = rungs.function(*layernorm.FUSED)
        self._layernorm_backward = rungs.function("layernorm/backward.c", "layernorm_backward")
        self._matmul = rungs.function("matmul/packed.c", "matmul_plus")
        self._bias_backward = rungs.function("bias/backward.c", "bias_backward")
        self._attention = rungs.function("attention/flash.c", "self_attention")
        self._attention_backward = rungs.function("attention/backward.c", "attention_backward")
        self._gelu = rungs.function(*gelu.FUSED)
        self._gelu_backward = rungs.function("gelu/backward.c", "gelu_backward")
        self._residual = rungs.function("residual/add.c", "residual")
        self._cross_entropy = rungs.function("cross_entropy/fused.c", "cross_entropy")
        self._squared_norm = rungs.function("squared_norm/parts.c", "squared_norm")
        self._adamw = rungs.function("adamw/fused.c", "adamw")

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """A large buffer asks for huge pages: a matmul's strided rows would each miss the TLB on small ones."""
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes < HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
            return torch.zeros(shape, dtype=dtype)
        pages = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE)
        with suppress(OSError):  # a kernel built without them
            pages.madvise(mmap.MADV_HUGEPAGE)
        return torch.frombuffer(pages, dtype=dtype).view(shape)

    def clear(self, x: Tensor) -> None:
        ctypes.memset(x.data_ptr(), 0, x.nbytes)

    def embedding(self, tokens: Tensor, words: Tensor, positions: Tensor, out: Tensor) -> None:
        self._embedding(*_at(out, tokens, words, positions), *tokens.shape, words.shape[1], self._threads)

    def embedding_backward(self, dout: Tensor, tokens: Tensor, dwords: Tensor, dpositions: Tensor) -> None:
        self._embedding_backward(*_at(dwords, dpositions, dout, tokens), *tokens.shape, dout.shape[1], self._threads)

    def layernorm(self, x: Tensor, weight: Tensor, bias: Tensor, eps: float, out: Tensor) -> None:
        self._layernorm(*_at(out, x, weight, bias), *x.shape, eps, self._threads)

    def layernorm_backward(
        self,
        dout: Tensor,
        x: Tensor,
        weight: Tensor,
        eps: float,
        skip: Tensor | None,
        dweight: Tensor,
        dbias: Tensor,
        dx: Tensor,
    ) -> None:
        pointers = _at(dx, dweight, dbias, dout, x, weight, skip)
        check_status(self._layernorm_backward(*pointers, *x.shape, eps, self._threads))

    def matmul(self, a: Tensor, b: Tensor, out: Tensor, bias: Tensor | None = None, add: bool = False) -> None:
        operands = out.data_ptr(), a.data_ptr(), *a.stride(), b.data_ptr(), *b.stride(), *_at(bias)
        check_status(self._matmul(*operands, add, *a.shape, b.shape[1], self._threads))

    def bias_backward(self, dout: Tensor, dbias: Tensor) -> None:
        self._bias_backward(*_at(dbias, dout), *dout.shape, self._threads)

    def self_attention(self, qkv: Tensor, scale: float, log_sums: Tensor, out: Tensor) -> None:
        B, H, queries = log_sums.shape
        sizes = B, queries, qkv.shape[0] // B, H, out.shape[1] // H
        check_status(self._attention(*_at(out, log_sums, qkv), *sizes, scale, self._threads))

    def self_attention_backward(
        self, dout: Tensor, qkv: Tensor, out: Tensor, log_sums: Tensor, scale: float, dqkv: Tensor
    ) -> None:
        (B, H, T), pointers = log_sums.shape, _at(dqkv, dout, qkv, out, log_sums)
        check_status(self._attention_backward(*pointers, B, T, H, out.shape[1] // H, scale, self._threads))

    def gelu(self, x: Tensor, tanh: bool, out: Tensor) -> None:
        self._gelu(*_at(out, x), x.numel(), tanh, self._threads)

    def gelu_backward(self, dout: Tensor, x: Tensor, tanh: bool, dx: Tensor) -> None:
        self._gelu_backward(*_at(dx, dout, x), x.numel(), tanh, self._threads)

    def residual(self, x: Tensor, y: Tensor, out: Tensor) -> None:
        self._residual(*_at(out, x, y), x.numel(), self._threads)

    def cross_entropy(self, logits: Tensor, targets: Tensor, scale: float, losses: Tensor) -> None:
        self._cross_entropy(*_at(losses, logits, targets), *logits.shape, scale, self._threads)

    def squared_norm(self, x: Tensor, out: Tensor) -> None:
        self._squared_norm(*_at(out, x), x.numel(), self._threads)

    def adamw(
        self,
        weights: Tensor,
        gradients: Tensor,
        means: Tensor,
        squares: Tensor,
        gradient_scale: float,
        rate: float,
        betas: tuple[float, float],
        eps: float,
        decay: float,
        step: int,
    ) -> None:
        pointers = _at(weights, means, squares, gradients)
        self._adamw(*pointers, weights.numel(), gradient_scale, rate, *betas, eps, decay, step, self._threads)
