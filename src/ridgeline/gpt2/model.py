"""GPT-2, forward and backward. The backward pass is the forward pass read from the bottom up.

`k` is the kernel set, `w` the weights, `g` their gradients, `a` the activations and `d` their gradients.
"""

from torch import Tensor

from ridgeline.gpt2.activations import Activations, Flows
from ridgeline.gpt2.config import Config
from ridgeline.gpt2.kernel_set import KernelSet
from ridgeline.gpt2.parameters import Layer, Parameters


def forward(k: KernelSet, config: Config, weights: Parameters, kept: Activations) -> None:
    """From `kept.tokens` to `kept.logits`."""

    def layernorm(x: Tensor, w: Layer, out: Tensor) -> None:
        k.layernorm(x, w.weight, w.bias, config.layer_norm_epsilon, out)

    def linear(x: Tensor, w: Layer, out: Tensor) -> None:
        k.matmul(x, w.weight, out, bias=w.bias)

    x = kept.embedded
    k.embedding(kept.tokens, weights.words, weights.positions[kept.first_position :], out=x)
    for layer, (w, a) in enumerate(zip(weights.blocks, kept.blocks, strict=True)):
        layernorm(x, w.ln_1, out=a.ln_1)
        linear(a.ln_1, w.qkv, out=a.qkv)
        k.self_attention(a.qkv_so_far, config.attention_scale(layer), a.log_sums, out=a.attended)
        linear(a.attended, w.attention_out, out=kept.branch)
        k.residual(x, kept.branch, out=a.middle)

        layernorm(a.middle, w.ln_2, out=a.ln_2)
        linear(a.ln_2, w.mlp_in, out=a.hidden)
        k.gelu(a.hidden, config.tanh_gelu, out=a.activated)
        linear(a.activated, w.mlp_out, out=kept.branch)
        k.residual(a.middle, kept.branch, out=a.out)
        x = a.out
    layernorm(x, weights.ln_f, out=kept.ln_f)
    k.matmul(kept.ln_f, weights.head.T, out=kept.logits)


def backward(
    k: KernelSet, config: Config, weights: Parameters, kept: Activations, d: Flows, gradients: Parameters, add: bool
) -> None:
    """From the loss's gradient, which has replaced `kept.logits`, to `gradients`. With `add`, on top of theirs."""

    def layernorm(dout: Tensor, x: Tensor, w: Layer, g: Layer, skip: Tensor | None) -> None:
        k.layernorm_backward(dout, x, w.weight, config.layer_norm_epsilon, skip, g.weight, g.bias, dx=d.stream)

    def linear(dout: Tensor, x: Tensor, w: Layer, g: Layer, dx: Tensor) -> None:
        k.bias_backward(dout, g.bias)
        k.matmul(x.T, dout, out=g.weight, add=add)
        k.matmul(dout, w.weight.T, out=dx)

    if not add:  # a matmul overwrites its gradient, which leaves little to clear
        k.clear(gradients.vectors)
        k.clear(gradients.positions)
        if not config.tie_word_embeddings:
            k.clear(gradients.words)

    streams = [kept.embedded, *(a.out for a in kept.blocks)]
    k.matmul(kept.logits.T, kept.ln_f, out=gradients.head, add=add)
    k.matmul(kept.logits, weights.head, out=d.narrow)
    layernorm(d.narrow, streams[-1], weights.ln_f, gradients.ln_f, skip=None)
    for layer in reversed(range(config.n_layer)):
        w, g, a = weights.blocks[layer], gradients.blocks[layer], kept.blocks[layer]
        # A residual passes d.stream both into the branch and round it. The two meet again in the layernorm.
        linear(d.stream, a.activated, w.mlp_out, g.mlp_out, dx=d.hidden)
        k.gelu_backward(d.hidden, a.hidden, config.tanh_gelu, dx=d.hidden)
        linear(d.hidden, a.ln_2, w.mlp_in, g.mlp_in, dx=d.narrow)
        layernorm(d.narrow, a.middle, w.ln_2, g.ln_2, skip=d.stream)

        linear(d.stream, a.attended, w.attention_out, g.attention_out, dx=d.narrow)
        k.self_attention_backward(d.narrow, a.qkv, a.attended, a.log_sums, config.attention_scale(layer), dqkv=d.qkv)
        linear(d.qkv, a.ln_1, w.qkv, g.qkv, dx=d.narrow)
        layernorm(d.narrow, streams[layer], w.ln_1, g.ln_1, skip=d.stream)
    k.embedding_backward(d.stream, kept.tokens, gradients.words, gradients.positions)
