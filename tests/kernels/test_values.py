"""Each kernel against PyTorch in float64, on awkward sizes, layouts and values."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from ridgeline import kernels
from ridgeline.kernels.ops.rmsnorm.kernel import rmsnorm
from ridgeline.kernels.ops.rotary.kernel import rotary

from .cases import LAYOUTS, assert_close, attention_formula, laid_out, randn, rmsnorm_formula, rotary_formula, threads

INF, NAN = math.inf, math.nan
thorough = settings(max_examples=80)


def sizes(*edges, most=40, least=1):
    """Small ones, and those on either side of a blocking constant."""
    near = [edge + step for edge in edges for step in (-1, 0, 1)]
    return st.integers(least, most) | st.sampled_from(near) if edges else st.integers(least, most)


def tensor(data, *shape, specials=()):
    t = randn(*shape, seed=data.draw(st.integers(0, 99)))
    if specials and t.numel():
        for at, value in data.draw(st.lists(st.tuples(st.integers(0, t.numel() - 1), st.sampled_from(specials)))):
            t.view(-1)[at] = value
    return laid_out(t, data.draw(st.sampled_from(LAYOUTS)))


def check(data, kernel, arguments, want, **tolerance):
    """On some number of threads, into a new tensor or a given one, and with the inputs left as they were."""
    layout = data.draw(st.sampled_from([None, *LAYOUTS[:-1]]))
    out = layout and laid_out(torch.full(want.shape, 1e9), layout)
    inputs = [(t, t.clone()) for t in arguments if isinstance(t, torch.Tensor)]
    with threads(data.draw(st.integers(1, 5))):
        got = kernel(*arguments, out=out)
    assert got.is_contiguous() if out is None else got is out
    assert_close(got, want, **tolerance)
    for t, before in inputs:
        assert_close(t, before, atol=0, rtol=0)


def maybe_special(data):
    return data.draw(st.sampled_from([(), (), (NAN, INF, -INF)]))


@thorough
@given(st.data(), sizes(64), sizes(384, 512, 1024), sizes(64, 128, 384, 1024))
def test_matmul(data, M, K, N):
    specials = maybe_special(data)
    a, b = tensor(data, M, K, specials=specials), tensor(data, K, N, specials=specials)
    check(data, kernels.matmul, (a, b), a.double() @ b.double(), atol=3e-7 * K)


@settings(max_examples=12)
@given(st.data(), st.sampled_from([(2049, 19, 33), (4100, 5, 3), (9, 11, 4097), (301, 1025, 263)]))
def test_matmul_in_several_parts(data, shape):
    M, K, N = shape
    a, b = tensor(data, M, K), tensor(data, K, N)
    check(data, kernels.matmul, (a, b), a.double() @ b.double(), atol=3e-7 * K)


@given(st.data(), sizes(), sizes(), sizes())
def test_matmul_reads_strides_of_zero_and_rows_that_overlap(data, M, K, N):
    strides = st.tuples(st.integers(0, 3), st.integers(0, 3))
    a, b = (randn(256).as_strided(shape, data.draw(strides)) for shape in ((M, K), (K, N)))
    check(data, kernels.matmul, (a, b), a.double() @ b.double())


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16", "int8", "int4"])
@given(st.data(), sizes(6, 2, 341, most=26), sizes(768, 1536), sizes(16, 64, 256), st.booleans())
def test_linear(dtype, data, M, K, N, biased):
    rounding = {"int8": 3e-4, "int4": 3e-3}.get(dtype, 0) * K**0.5  # of x, in which infinity then counts as NaN
    specials = () if rounding else maybe_special(data)
    batch = data.draw(st.sampled_from([(M,), (M,), (2, M), ()]))
    x, packed = tensor(data, *batch, K, specials=specials), kernels.pack(tensor(data, N, K), dtype)
    bias = tensor(data, N, specials=specials) if biased else None
    want = x.double() @ packed.unpack().double().T + (bias.double() if biased else 0)
    check(data, kernels.linear, (x, packed, bias), want, atol=3e-7 * K + 1e-6 + rounding)


@thorough
@given(st.data(), sizes(2, 4, 16, 64, 192), sizes(192, 384), sizes(64), sizes(64, 128), st.booleans())
def test_attention(data, Tq, Tk, D, Dv, causal):
    B, Hkv, group = (data.draw(st.integers(1, most)) for most in (2, 2, 3))
    q, k, v = tensor(data, B, Hkv * group, Tq, D), tensor(data, B, Hkv, Tk, D), tensor(data, B, Hkv, Tk, Dv)
    scale = data.draw(st.sampled_from([None, 0.5, -0.25, 0]))
    check(data, kernels.attention, (q, k, v, causal, scale), attention_formula(*doubles(q, k, v), causal, scale))


def doubles(*tensors):
    return [t.double() for t in tensors]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("Tq", "Tk"), [(1, 9), (70, 200), (200, 70)])
def test_attention_masks_and_groups_as_torch_does(causal, Tq, Tk):
    q = randn(2, Tq, 6, 16).transpose(1, 2)  # heads split from one projection
    k, v = randn(2, 2, 2, 256, 16, seed=1)[:, :, :, :Tk]  # and cut from a cache
    want = F.scaled_dot_product_attention(*doubles(q, k, v), is_causal=causal, enable_gqa=True)
    assert_close(kernels.attention(q, k, v, causal), want)


@pytest.mark.parametrize("Tq", [1, 70])
@pytest.mark.parametrize("hidden", [5, 192, 399, 400])
def test_keys_that_score_minus_infinity_are_hidden_and_none_left_gives_zero(Tq, hidden):
    q, k, v = randn(1, 1, Tq, 8).abs(), randn(1, 1, 400, 8, seed=1), randn(1, 1, 400, 8, seed=2)
    k[:, :, :hidden, 0] = -INF
    assert_close(kernels.attention(q, k, v), attention_formula(*doubles(q, k[:, :, hidden:], v[:, :, hidden:])))


@pytest.mark.parametrize("T", [2, 210])
@pytest.mark.parametrize("value", [NAN, INF])
@pytest.mark.parametrize(("at", "causal"), [(0, False), (0, True), (1, False), (1, True), (2, False)])
def test_attention_spreads_nan_and_infinity_only_where_the_formula_does(T, value, at, causal):
    inputs = [randn(1, 2, T, 8, seed=seed).abs() for seed in range(3)]
    inputs[at][0, 0, T // 2, 3] = value
    assert_close(kernels.attention(*inputs, causal), attention_formula(*doubles(*inputs), causal))


@pytest.mark.parametrize("Tq", [1, 70])
def test_attention_survives_scores_that_overflow_exp(Tq):
    q, k, v = 30 * randn(1, 1, Tq, 8), 30 * randn(1, 1, 400, 8, seed=1), randn(1, 1, 400, 8, seed=2)
    assert_close(kernels.attention(q, k, v), attention_formula(*doubles(q, k, v)), atol=1e-3)


@thorough
@given(st.data(), st.lists(sizes(most=6), max_size=2), sizes(64, 4096, 50257))
def test_softmax(data, batch, C):
    x = tensor(data, *batch, C, specials=data.draw(st.sampled_from([(), (-INF, 90, -3e38), (NAN, INF, -INF, 3e38)])))
    check(data, kernels.softmax, (x,), x.double().softmax(-1), atol=1e-37, rtol=2e-5)


@pytest.mark.parametrize("C", [1, 7, 16, 100])
def test_masked_scores_give_exactly_zero_and_a_masked_row_nan(C):
    x = randn(C + 1, C).masked_fill(torch.ones(C + 1, C, dtype=torch.bool).triu(), -INF)
    got = kernels.softmax(x)
    assert got[0].isnan().all()
    assert not got[1:].triu(1).any()
    assert_close(got, x.double().softmax(-1))


@thorough
@given(st.data(), st.lists(sizes(most=6), max_size=2), sizes(64, 768, 4096, 8192), st.sampled_from([1e-5, 1e-2, 1]))
def test_layernorm(data, batch, C, eps):
    x = tensor(data, *batch, C, specials=maybe_special(data))
    weight, bias = (tensor(data, C) if data.draw(st.booleans()) else None for _ in range(2))
    want = F.layer_norm(x.double(), (C,), *(t if t is None else t.double() for t in (weight, bias)), eps)
    check(data, kernels.layernorm, (x, weight, bias, eps), want)


@pytest.mark.parametrize("C", [3, 100, 768, 20001])
@pytest.mark.parametrize(("mean", "spread"), [(1e3, 1), (-1e6, 1), (1, 1e-4), (0, 1e15), (12345.678, 0), (1.1e9, 0)])
def test_layernorm_keeps_its_digits_far_from_zero(C, mean, spread):
    x = mean + spread * randn(4, C)
    assert_close(kernels.layernorm(x, None, None), F.layer_norm(x.double(), (C,)))


@thorough
@given(st.data(), st.lists(sizes(most=6), max_size=2), sizes(64, 576, 4096, 8192), st.sampled_from([0, 1e-6, 1]))
def test_rmsnorm(data, batch, C, eps):
    x, weight = tensor(data, *batch, C, specials=maybe_special(data)), tensor(data, C)
    check(data, rmsnorm, (x, weight, eps), rmsnorm_formula(*doubles(x, weight), eps))


@pytest.mark.parametrize("C", [3, 100, 200_001])
@pytest.mark.parametrize("scale", [0, 1e-15, 1e15])
def test_rmsnorm_keeps_its_digits_on_long_rows_and_far_from_one(C, scale):
    x, weight = scale * (3 + randn(2, C)), randn(C)
    assert_close(rmsnorm(x, weight, 1e-33), rmsnorm_formula(*doubles(x, weight), 1e-33), atol=0, rtol=2e-6)


@thorough
@given(st.data(), sizes(most=3), sizes(128, most=9), sizes(most=4), sizes(32, 64, most=20), st.booleans())
def test_rotary(data, B, T, H, half, shared):
    x = tensor(data, B, T, H, 2 * half, specials=maybe_special(data))
    cos, sin = (tensor(data, 1 if shared else B, T, 2 * half) for _ in range(2))
    check(data, rotary, (x, cos, sin), rotary_formula(*doubles(x, cos, sin)), atol=1e-6)


def test_rotary_multiplies_by_a_complex_number_of_length_one():
    x, angles = randn(2, 5, 3, 8), randn(2, 5, 4, seed=1)
    want = torch.complex(*x.double().chunk(2, -1)) * (1j * angles.double()[:, :, None]).exp()
    assert_close(rotary(x, angles.cos().tile(2), angles.sin().tile(2)), torch.cat([want.real, want.imag], -1))


@pytest.mark.parametrize("approximate", ["none", "tanh"])
@given(st.data(), st.lists(sizes(128), max_size=2))
def test_gelu(approximate, data, shape):
    x = tensor(data, *shape, specials=(NAN, INF, -INF, 0, 1e-40, 3e38, -3e38))
    check(data, kernels.gelu, (x, approximate), F.gelu(x.double(), approximate=approximate), atol=2e-7, rtol=4e-7)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_over_the_whole_range(approximate):
    magnitudes = torch.cat([torch.linspace(0, 16, 200_001), torch.logspace(-38, 38, 20_001)])
    x = torch.cat([magnitudes, -magnitudes])
    assert_close(kernels.gelu(x, approximate), F.gelu(x.double(), approximate=approximate), atol=2e-7, rtol=4e-7)


@given(st.data(), st.lists(sizes(128), max_size=2))
def test_add_relu(data, shape):
    x, y = (tensor(data, *shape, specials=(NAN, INF, -INF)) for _ in range(2))
    check(data, kernels.add_relu, (x, y), (x.double() + y.double()).relu(), atol=0, rtol=1e-7)


def test_add_relu_past_the_cache_into_an_output_off_the_cache_line():
    x = randn(8 * 2**20 + 21)
    out = laid_out(torch.zeros_like(x), "offset")
    assert torch.equal(kernels.add_relu(x, x, out=out), (2 * x).relu())


@thorough
@given(st.data(), sizes(64, most=9), sizes(most=3), sizes(8, 16))
def test_maxpool2d(data, size, rows, columns):
    N, C = data.draw(st.sampled_from([(1, 1), (2, 3)]))
    H, W = (count * size + data.draw(st.integers(0, size - 1)) for count in (rows, columns))
    x = tensor(data, N, C, H, W, specials=maybe_special(data))
    check(data, kernels.maxpool2d, (x, size), F.max_pool2d(x.double(), size), atol=0, rtol=0)


@thorough
@given(st.data(), st.lists(sizes(least=0, most=2), min_size=4, max_size=4).filter(lambda shape: 0 in shape))
def test_sizes_of_zero(data, shape):
    A, B, C, D = shape
    x, a, b, bias = randn(*shape), randn(A, B), randn(B, C), randn(C)
    check(data, kernels.matmul, (a, b), a @ b)
    for dtype in ("fp32", "bf16", "int8"):
        packed = kernels.pack(b.T, dtype)
        check(data, kernels.linear, (a, packed, bias), F.linear(a, packed.unpack(), bias))
    q, k, v = randn(A, B, C, 3), randn(A, B, D, 3), randn(A, B, D, 2)
    check(data, kernels.attention, (q, k, v), attention_formula(q, k, v))
    check(data, kernels.maxpool2d, (x, 1), x)
    check(data, kernels.layernorm, (x, None, None), x)
    check(data, rmsnorm, (x, randn(D), 1e-5), x)
    check(data, rotary, (x.tile(2), randn(A, B, 2 * D), randn(A, B, 2 * D)), x.tile(2))
    check(data, kernels.add_relu, (x, x), x)
    check(data, kernels.softmax, (x,), x)
    check(data, kernels.gelu, (x,), x)
