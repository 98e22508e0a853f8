"""What a packed weight holds."""

import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ridgeline import kernels
from ridgeline.errors import InputError

from .cases import LAYOUTS, assert_close, laid_out, randn


@given(st.integers(1, 130), st.integers(1, 70), st.sampled_from(LAYOUTS))
def test_each_format_rounds_to_its_nearest_value(N, K, layout):
    weight = laid_out(randn(N, K) * torch.logspace(-6, 6, N)[:, None], layout)
    assert torch.equal(kernels.pack(weight).unpack(), weight)
    assert torch.equal(kernels.pack(weight, torch.bfloat16).unpack(), weight.bfloat16().float())
    half_step = weight.abs().amax(1, keepdim=True) / 254
    assert ((kernels.pack(weight, torch.int8).unpack() - weight).abs() <= 1.001 * half_step).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_a_weight_of_several_huge_pages_and_its_copy(dtype):
    weight, x, atol = randn(2309, 1001), randn(3, 1001, seed=1), 3e-4 if dtype.is_floating_point else 8e-3
    packed = kernels.pack(weight, dtype)
    assert (packed.shape, packed.dtype) == ((2309, 1001), dtype)
    assert packed.nbytes == pytest.approx(weight.numel() * dtype.itemsize, rel=0.04)
    assert_close(packed.unpack(), weight, atol=0.025)
    assert_close(kernels.linear(x, copy.deepcopy(packed)), x.double() @ packed.unpack().double().T, atol=atol)


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize("shape", [(64, 1), (5, 3)])
def test_it_shares_nothing_with_the_weight_or_with_what_it_unpacks(dtype, shape):
    weight = torch.nn.Parameter(torch.ones(shape))
    packed = kernels.pack(weight, dtype)
    assert (weight == 1).all()
    weight.data.zero_()
    packed.unpack().zero_()
    assert_close(packed.unpack(), torch.ones(shape))


def test_int8_keeps_a_row_of_zeros():
    assert not kernels.pack(torch.zeros(3, 5), "int8").unpack().any()


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_only_int8_refuses_nan_and_infinity(value):
    weight, x = randn(3, 5), randn(2, 5)
    weight[1, 2] = value
    for dtype in ("fp32", "bf16"):
        assert_close(kernels.linear(x, kernels.pack(weight, dtype)), x @ weight.T, atol=0.05)
    with pytest.raises(InputError, match="NaN or infinity"):
        kernels.pack(weight, "int8")


def test_a_weight_packed_in_inference_mode_can_pass_gradients_later():
    with torch.inference_mode():
        packed = kernels.pack(torch.ones(3, 5))
    x = randn(2, 5).requires_grad_()
    kernels.linear(x, packed).sum().backward()
    assert (x.grad == 3).all()


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3, 6]))
def test_int4_rounds_each_group_by_its_own_size_and_only_once(N, K, power):
    weight = randn(N, K) ** power * torch.logspace(-6, 6, N)[:, None]
    rounded = kernels.pack(weight, "int4").unpack()
    for group, found in zip(weight.split(16, 1), rounded.split(16, 1), strict=True):
        assert ((found - group).abs().amax(1) <= group.abs().amax(1) / 5 + weight.abs().amax(1) / 600).all()
    torch.testing.assert_close(kernels.pack(rounded, "int4").unpack(), rounded, atol=0, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "error"), [("int8", 1e-4), ("int4", 1e-3)])
@pytest.mark.parametrize("rows", [1, 4, 30])
def test_integer_sums_neither_overflow_nor_hide_nan(dtype, error, rows):
    packed, x = kernels.pack(torch.ones(5, 5000), dtype), torch.full((rows, 5000), -3e20)
    torch.testing.assert_close(kernels.linear(x, packed), x @ packed.unpack().T, rtol=2 * error, atol=0)
    packed, x = kernels.pack(randn(50, 2000), dtype), randn(rows, 2000, seed=1)
    want = x.double() @ packed.unpack().double().T
    assert (kernels.linear(x, packed) - want).norm() < error * want.norm()
    x[0, 7] = math.nan
    assert kernels.linear(x, packed).isnan().any(1).tolist() == [True] + [False] * (rows - 1)
