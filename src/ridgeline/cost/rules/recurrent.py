"""Recurrent layers. Single cells, and GRU's backward pass on a CPU, are made of ops with their own rules."""

from collections.abc import Sequence
from typing import Any

from ridgeline.cost.registry import builtin
from ridgeline.cost.traffic import Cost, leading, moves
from ridgeline.records import Arg, Op, Tensor

GATE_FLOPS = 5  # a gate value: two biases, the sum, the activation, and its part in the new state


def _forward(x: Tensor, parameters: Sequence[Tensor], states: Sequence[Tensor], directions: int = 1) -> Cost:
    """Every weight matrix of every layer and direction meets every step of every sequence once."""
    steps = leading(x)
    matrices = [t for t in parameters if t.ndim == 2]
    return moves(
        (x, *parameters, *states),
        (x.like((steps, directions * states[0].shape[-1])), *(t.like() for t in states)),
        matmul_flops=2 * steps * sum(t.numel() for t in matrices),
        flops=GATE_FLOPS * steps * sum(t.shape[0] for t in matrices) // 2,
        dtype=x.dtype,
    )


def _backward(forward: Cost) -> Cost:
    """One forward pass for the inputs' gradients and one for the weights'."""
    return moves(
        (*forward.reads, *forward.writes),
        (t.like() for t in forward.reads),
        matmul_flops=2 * forward.matmul_flops,
        flops=2 * (forward.flops - forward.matmul_flops),
        dtype=forward.dtype,
    )


@builtin("recurrent", "lstm gru rnn_tanh rnn_relu")
def recurrent(x: Tensor, *rest: Any) -> Cost:
    packed = isinstance(rest[2], list)  # that overload has the batch sizes before the state
    state, parameters, *_, bidirectional = rest[packed : packed + 7]
    return _forward(x, parameters, state if isinstance(state, list) else [state], 2 if bidirectional else 1)


@builtin("recurrent", "mkldnn_rnn_layer")
def onednn_layer(x: Tensor, w_input: Tensor, w_hidden: Tensor, b1: Arg, b2: Arg, h: Tensor, c: Tensor) -> Cost:
    # Without biases, their places hold stand-ins that are shaped like the weights.
    biases = [b for b in (b1, b2) if isinstance(b, Tensor) and b.ndim == 1]
    return _forward(x, (w_input, w_hidden, *biases), (h, c))


@builtin("recurrent", "mkldnn_rnn_layer_backward")
def onednn_layer_backward(*args: Tensor) -> Cost:
    return _backward(onednn_layer(*args[:7]))


@builtin("recurrent", "_cudnn_rnn_backward miopen_rnn_backward")
def gpu_backward(x: Tensor, parameters: list[Tensor], stride: Arg, flat: Arg, h: Tensor, c: Arg) -> Cost:
    return _backward(_forward(x, parameters, [h, c] if isinstance(c, Tensor) else [h]))


@builtin("pointwise", "_thnn_fused_lstm_cell _thnn_fused_gru_cell")
def fused_gates(input_gates: Tensor, hidden_gates: Tensor, state: Tensor, *, op: Op) -> Cost:
    return moves(op.tensors(), (state.like(),), flops=GATE_FLOPS * input_gates.numel())
