"""The CPU's kernel set: the ladders' top rungs, and their backward passes."""

import ctypes

import torch
from torch import Tensor

from ridgeline.gpt2.kernel_set import KernelSet
from ridgeline.kernels import huge_pages, rungs

FUNCTIONS = {
    "embedding/gather": "embedding",
    "embedding/backward": "embedding_backward",
    "layernorm/fused": "layernorm",
    "layernorm/backward": "layernorm_backward",
    "matmul/packed": "matmul_plus",
    "bias/backward": "bias_backward",
    "attention/flash": "self_attention",
    "attention/backward": "attention_backward",
    "gelu/fused": "gelu",
    "gelu/backward": "gelu_backward",
    "residual/add": "residual",
    "cross_entropy/fused": "cross_entropy",
    "squared_norm/parts": "squared_norm",
    "adamw/fused": "adamw",
}


class CpuKernels(KernelSet):
    """Its results don't depend on the number of threads."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._functions = {source: rungs.function(f"{source}.c", name) for source, name in FUNCTIONS.items()}

    def _run(self, source: str, **given: Tensor | float | None) -> None:
        function, given["threads"] = self._functions[source], self._threads
        rungs.check_status(function(*rungs.arguments(function, given)))

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return huge_pages.zeros(shape, dtype)

    def clear(self, x: Tensor) -> None:
        ctypes.memset(x.data_ptr(), 0, x.nbytes)

    def layernorm(self, x: Tensor, weight: Tensor, bias: Tensor, eps: float, out: Tensor) -> None:
        R, C = x.shape
        self._run("layernorm/fused", y=out, x=x, weight=weight, bias=bias, R=R, C=C, eps=eps)

    def matmul(self, a: Tensor, b: Tensor, out: Tensor, bias: Tensor | None = None, add: bool = False) -> None:
        operands = out.data_ptr(), a.data_ptr(), *a.stride(), b.data_ptr(), *b.stride()
        bias_at, multiply = None if bias is None else bias.data_ptr(), self._functions["matmul/packed"]
        rungs.check_status(multiply(*operands, bias_at, add, *a.shape, b.shape[1], self._threads))

    def self_attention(self, qkv: Tensor, scale: float, log_sums: Tensor, out: Tensor) -> None:
        B, H, queries = log_sums.shape
        T, D = qkv.shape[0] // B, out.shape[1] // H
        self._run("attention/flash", out=out, log_sums=log_sums, qkv=qkv, B=B, Tq=queries, T=T, H=H, D=D, scale=scale)

    def gelu(self, x: Tensor, tanh: bool, out: Tensor) -> None:
        self._run("gelu/fused", y=out, x=x, count=x.numel(), approximate=tanh)

    def squared_norm(self, x: Tensor, out: Tensor) -> None:
        self._run("squared_norm/parts", out=out, x=x, count=x.numel())
