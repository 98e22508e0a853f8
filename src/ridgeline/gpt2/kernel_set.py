"""All that the trainer asks of a device."""

from typing import Protocol

import torch
from torch import Tensor


class KernelSet(Protocol):
    """Tensors are only storage: dense, and float32 but for tokens. A kernel allocates none and checks no shape.

    B sequences of T positions make R = B T rows of C channels. There are H heads, and V tokens in the vocabulary.
    A weight's gradient is added to, so that micro-batches accumulate. Every other output is overwritten.
    """

    def zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor: ...

    def clear(self, x: Tensor) -> None: ...

    def embedding(self, tokens: Tensor, words: Tensor, positions: Tensor, out: Tensor) -> None:
        """[B, T] tokens, from the tables [V, C] and [T or more, C]."""

    def embedding_backward(self, dout: Tensor, tokens: Tensor, dwords: Tensor, dpositions: Tensor) -> None: ...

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

    def matmul(self, a: Tensor, b: Tensor, out: Tensor, bias: Tensor | None = None, add: bool = False) -> None:
        """Either operand may be a transposed view. With `add`, the product is added to what `out` holds."""

    def bias_backward(self, dout: Tensor, dbias: Tensor) -> None: ...

    def self_attention(self, qkv: Tensor, scale: float, log_sums: Tensor, out: Tensor) -> None:
        """Causal, from [R, 3 C]. `log_sums`, [B, H, T], gets the log of each softmax's denominator.

        If it is [B, H, 1], only each sequence's last position is a query, and `out` is [B, C].
        """

    def self_attention_backward(
        self, dout: Tensor, qkv: Tensor, out: Tensor, log_sums: Tensor, scale: float, dqkv: Tensor
    ) -> None: ...

    def gelu(self, x: Tensor, tanh: bool, out: Tensor) -> None: ...

    def gelu_backward(self, dout: Tensor, x: Tensor, tanh: bool, dx: Tensor) -> None:
        """`dx` may be `dout`."""

    def residual(self, x: Tensor, y: Tensor, out: Tensor) -> None: ...

    def cross_entropy(self, logits: Tensor, targets: Tensor, scale: float, losses: Tensor) -> None:
        """Replaces the logits with the gradient of `scale` times the losses' sum. A target of -1 has no loss."""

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
