"""The CUDA kernel set: the GPU ladders' top rungs, and their backward passes."""

import torch
from torch import Tensor

from ridgeline.gpt2.kernel_set import KernelSet
from ridgeline.kernels.gpu.launchers import Emulator, Launcher, rung


class CudaKernels(KernelSet):
    """No kernel uses atomics, so a run repeats exactly. On a GPU, matmuls go to cuBLAS, in full float32."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher

    def _run(self, source: str, **given: Tensor | float | None) -> None:
        self._launcher.run(rung(f"{source}.cu"), **given)

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=self._launcher.device)

    def clear(self, x: Tensor) -> None:
        x.zero_()

    def layernorm(self, x: Tensor, weight: Tensor, bias: Tensor, eps: float, out: Tensor) -> None:
        self._run("layernorm/shuffles", y=out, x=x, weight=weight, bias=bias, R=len(x), C=len(weight), eps=eps)

    def matmul(self, a: Tensor, b: Tensor, out: Tensor, bias: Tensor | None = None, add: bool = False) -> None:
        if isinstance(self._launcher, Emulator):
            (M, K), N = a.shape, b.shape[1]
            strides = dict(zip(("a_down", "a_across", "b_down", "b_across"), a.stride() + b.stride(), strict=True))
            self._run("matmul/register_tiles", c=out, a=a, b=b, bias=bias, add=add, M=M, K=K, N=N, **strides)
        elif add:
            out.addmm_(a, b)
            if bias is not None:
                out.add_(bias)
        elif bias is not None:
            torch.addmm(bias, a, b, out=out)
        else:
            torch.mm(a, b, out=out)

    def self_attention(self, qkv: Tensor, scale: float, log_sums: Tensor, out: Tensor) -> None:
        (B, H, queries), C = log_sums.shape, out.shape[1]
        T, D = len(qkv) // B, C // H
        arrays = dict(zip("qkv", qkv.split(C, dim=1), strict=True)) | {"out": out, "log_sums": log_sums}
        strides = {"in_row": 3 * C, "in_head": D, "in_batch": T * 3 * C}
        strides |= {"out_row": C, "out_head": D, "out_batch": queries * C}
        self._run("attention/flash", **arrays, **strides, B=B, H=H, T=T, D=D, queries=queries, scale=scale)

    def gelu(self, x: Tensor, tanh: bool, out: Tensor) -> None:
        self._run("gelu/vector_loads", y=out, x=x, R=1, C=x.numel(), approximate=tanh)

    def squared_norm(self, x: Tensor, out: Tensor) -> None:
        self._run("reduction/shuffles", total=out, x=x, N=x.numel(), squares=True)
