"""Each rule predicts its op's output. Running the op shows whether it was right."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given
from hypothesis import strategies as st
from support import calls_of
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from ridgeline import count

small = st.integers(1, 4)


def written(fn):
    (call,) = [call for call in calls_of(fn) if call.cost is None or call.cost.bytes]
    return sum(tensor.nbytes for tensor in call.cost.writes)


@given(small, small, small, st.integers(0, 2), st.integers(1, 2), st.integers(1, 2), st.booleans())
def test_convolution_agrees_with_torch(channels, taps, stride, padding, dilation, groups, transposed):
    kind = nn.ConvTranspose2d if transposed else nn.Conv2d
    layer = kind(channels * groups, 2 * groups, taps, stride, padding, dilation=dilation, groups=groups)
    x = torch.randn(2, channels * groups, 9, 11)
    with FlopCounterMode(display=False) as reference:
        out = layer(x)
    assert count(lambda: layer(x)).matmul_flops == reference.get_total_flops()
    assert written(lambda: layer(x)) == out.nbytes


@given(small, small, st.integers(0, 2), st.booleans(), st.sampled_from([F.max_pool2d, F.avg_pool2d]))
def test_pooling_sizes_its_output(window, stride, padding, ceil, pool):
    assume(2 * padding <= window)
    x = torch.randn(1, 2, 9, 12)
    out = pool(x, window, stride, padding, ceil_mode=ceil)
    assert written(lambda: pool(x, window, stride, padding, ceil_mode=ceil)) == out.nbytes


@given(st.integers(1, 9), st.integers(1, 9))
def test_causal_attention_counts_the_unmasked_pairs(queries, keys):
    q, k = torch.randn(2, 3, queries, 8), torch.randn(2, 3, keys, 8)
    pairs = int(torch.ones(queries, keys).tril().sum())
    assert count(lambda: F.scaled_dot_product_attention(q, k, k, is_causal=True)).matmul_flops == 4 * 6 * pairs * 8


X, ROWS = torch.rand(2, 4, 6, 8), torch.tensor([1, 0, 1])
HALF, COUNTS, MASK = X[0, 0].half(), X.long(), X > 0.5
OPS = {
    "promotion": lambda: X + HALF,
    "integer division": lambda: COUNTS / COUNTS,
    "comparison": lambda: X > 0,
    "where": lambda: torch.where(MASK, X, HALF.new_empty(0).new_empty(8, dtype=X.dtype)),
    "sum": lambda: X.sum((1, -1)),
    "mean": lambda: X.mean(),
    "argmax": lambda: X.argmax(1),
    "cumsum": lambda: X.cumsum(2),
    "softmax": lambda: X.softmax(-1),
    "layer norm": lambda: F.layer_norm(X, (8,)),
    "group norm": lambda: F.group_norm(X, 2),
    "cat": lambda: torch.cat([X, X], 1),
    "repeat": lambda: X.repeat(2, 1, 1, 3),
    "pad": lambda: F.pad(X, (1, 2, 0, 3)),
    "index": lambda: X[:, ROWS],
    "index_select": lambda: X.index_select(2, ROWS),
    "upsample": lambda: F.interpolate(X, scale_factor=1.5, mode="bilinear"),
    "adaptive pool": lambda: F.adaptive_avg_pool2d(X, (3, 2)),
    "unfold": lambda: F.unfold(X, 3),
    "zeros": lambda: torch.zeros(3, 5, dtype=torch.int16),
    "arange": lambda: torch.arange(7),
    "glu": lambda: F.glu(X),
}


@pytest.mark.parametrize("name", OPS)
def test_output_bytes(name):
    assert written(OPS[name]) == OPS[name]().nbytes


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW, torch.optim.Adagrad])
def test_optimizers_are_costed(kind, options):
    parameters = [nn.Parameter(torch.ones(1000)) for _ in range(40)]
    for parameter in parameters:
        parameter.grad = torch.ones(1000)
    optimizer = kind(parameters, lr=0.1, **options)
    optimizer.step()
    work = count(optimizer.step)
    assert work.uncosted == ()
    passes = {torch.optim.SGD: 3, torch.optim.Adagrad: 5}.get(kind, 7)
    least = passes * 40 * 4000
    assert least <= work.bytes <= (1.01 if options.get("fused") else 5) * least


@pytest.mark.parametrize(
    "layer",
    [
        *(nn.ReLU(), nn.SiLU(), nn.Mish(), nn.Hardswish(), nn.PReLU(), nn.ELU(), nn.Softplus(), nn.LogSoftmax(1)),
        *(nn.BatchNorm2d(4), nn.InstanceNorm2d(4), nn.GroupNorm(2, 4), nn.RMSNorm(8), nn.LayerNorm(8)),
        *(nn.MaxPool2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(2), nn.PixelShuffle(2)),
        *(nn.Upsample(scale_factor=2), nn.ReflectionPad2d(1), nn.Dropout(), nn.Dropout2d(), nn.LocalResponseNorm(2)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_common_layers_are_costed_in_training(layer):
    x = X.clone().requires_grad_()
    work = count(lambda: layer(x).square().mean().backward())
    assert work.uncosted == ()
    assert work.bytes >= 2 * x.nbytes
