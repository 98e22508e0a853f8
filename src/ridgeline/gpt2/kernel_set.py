"""All that the trainer asks of a device, and the calls that are the same on each."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class KernelSet(ABC):
    """Tensors are only storage: dense, and float32 but for tokens. A kernel allocates none and checks no shape.

    B sequences of T positions make R = B T rows of C channels. There are H heads, and V tokens in the vocabulary.
    A weight's gradient is added to, so that micro-batches accumulate. Every other output is overwritten.
    """

    @abstractmethod
    def _run(self, source: str, **given: Tensor | float | None) -> None:
        """The kernel in this file of `kernels/ops`, in the device's language. Its parameters are filled by name."""

    @abstractmethod
    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor: ...

    @abstractmethod
    def clear(self, x: Tensor) -> None: ...

    def embedding(self, tokens: Tensor, words: Tensor, positions: Tensor, out: Tensor) -> None:
        """[B, T] tokens, from the tables [V, C] and [T or more, C]."""
        (B, T), C = tokens.shape, words.shape[1]
        self._run("embedding/gather", out=out, tokens=tokens, words=words, positions=positions, B=B, T=T, C=C)

    def embedding_backward(self, dout: Tensor, tokens: Tensor, dwords: Tensor, dpositions: Tensor) -> None:
        (B, T), C = tokens.shape, dout.shape[1]
        self._run("embedding/backward", dwords=dwords, dpositions=dpositions, dout=dout, tokens=tokens, B=B, T=T, C=C)

    @abstractmethod
    def layernorm(self, x: Tensor, weight: Tensor, bias: Tensor, eps: float, out: Tensor) -> None: ...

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
        """`skip` is the gradient that came round the layer, to be added to `dx`. It may be `dx` itself."""
        (R, C), gradients = x.shape, {"dx": dx, "dweight": dweight, "dbias": dbias}
        self._run("layernorm/backward", **gradients, dy=dout, x=x, weight=weight, skip=skip, R=R, C=C, eps=eps)

    @abstractmethod
    def matmul(self, a: Tensor, b: Tensor, out: Tensor, bias: Tensor | None = None, add: bool = False) -> None:
        """Either operand may be a transposed view. With `add`, the product is added to what `out` holds."""

    def bias_backward(self, dout: Tensor, dbias: Tensor) -> None:
        R, C = dout.shape
        self._run("bias/backward", dbias=dbias, dy=dout, R=R, C=C)

    @abstractmethod
    def self_attention(self, qkv: Tensor, scale: float, log_sums: Tensor, out: Tensor) -> None:
        """Causal, from [R, 3 C]. `log_sums`, [B, H, T], gets the log of each softmax's denominator.

        If it is [B, H, 1], only each sequence's last position is a query, and `out` is [B, C].
        """

    def self_attention_backward(
        self, dout: Tensor, qkv: Tensor, out: Tensor, log_sums: Tensor, scale: float, dqkv: Tensor
    ) -> None:
        B, H, T = log_sums.shape
        arrays = {"dqkv": dqkv, "dout": dout, "qkv": qkv, "out": out, "log_sums": log_sums}
        self._run("attention/backward", **arrays, B=B, H=H, T=T, D=out.shape[1] // H, scale=scale)

    @abstractmethod
    def gelu(self, x: Tensor, tanh: bool, out: Tensor) -> None: ...

    def gelu_backward(self, dout: Tensor, x: Tensor, tanh: bool, dx: Tensor) -> None:
        """`dx` may be `dout`."""
        self._run("gelu/backward", dx=dx, dy=dout, x=x, count=x.numel(), approximate=tanh)

    def residual(self, x: Tensor, y: Tensor, out: Tensor) -> None:
        self._run("residual/add", out=out, x=x, y=y, count=x.numel())

    def cross_entropy(self, logits: Tensor, targets: Tensor, scale: float, losses: Tensor) -> None:
        """Replaces the logits with the gradient of `scale` times the losses' sum. A target of -1 has no loss."""
        R, V = logits.shape
        self._run("cross_entropy/fused", losses=losses, logits=logits, targets=targets, R=R, V=V, scale=scale)

    @abstractmethod
    def squared_norm(self, x: Tensor, out: Tensor) -> None: ...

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
        """As torch's, on the gradients times `gradient_scale`. `step` counts from 1."""
        arrays = {"weights": weights, "means": means, "squares": squares, "gradients": gradients}
        rates = {"gradient_scale": gradient_scale, "rate": rate, "beta1": betas[0], "beta2": betas[1], "decay": decay}
        self._run("adamw/fused", **arrays, **rates, count=weights.numel(), eps=eps, step=step)
