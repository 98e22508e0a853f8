"""A mistake is named before any C runs."""

import math

import numpy as np
import pytest
import torch

from ridgeline import kernels
from ridgeline.errors import InputError
from ridgeline.kernels import rungs
from ridgeline.kernels.ops.linear import kernel as linear
from ridgeline.kernels.ops.rmsnorm import kernel as rmsnorm
from ridgeline.kernels.ops.rotary import kernel as rotary

from .cases import CASES, PACKED, assert_close, each_kernel, randn

X, IMAGE = randn(4, 7), randn(1, 2, 4, 6)


@pytest.fixture
def _no_c(monkeypatch):
    def reached(*_):
        pytest.fail("reached the C")

    monkeypatch.setattr(rungs, "function", reached)
    monkeypatch.setattr(linear, "function", reached)


before_c = pytest.mark.usefixtures("_no_c")


@before_c
@each_kernel
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (torch.Tensor.double, "float32, not torch.float64"),
        (torch.Tensor.bfloat16, "float32, not torch.bfloat16"),
        (torch.Tensor.int, "float32, not torch.int32"),
        (lambda t: t.to("meta"), "CPU device, not on meta"),
        (torch.Tensor.to_sparse, "dense tensor"),
        (torch.Tensor.numpy, "torch tensor, not ndarray"),
    ],
)
def test_every_argument_is_a_dense_float32_cpu_tensor(case, spoil, message):
    inputs = case.inputs()
    for at in range(len(inputs)):
        with pytest.raises(InputError, match=f"{case.op}: .*{message}"):
            case.ours(*inputs[:at], spoil(inputs[at]), *inputs[at + 1 :])
    with pytest.raises(InputError, match=f"{case.op}: out .*{message}"):
        case.ours(*inputs, out=spoil(case.theirs(*inputs)))


@before_c
@each_kernel
def test_out_has_the_results_shape_and_a_place_for_each_element(case):
    inputs = case.inputs()
    shape = case.theirs(*inputs).shape
    with pytest.raises(InputError, match="out must have the shape"):
        case.ours(*inputs, out=torch.empty(shape.numel()))
    with pytest.raises(InputError, match="out overlaps itself"):
        case.ours(*inputs, out=torch.empty(shape[-1]).expand(shape))


@before_c
@each_kernel
def test_out_may_not_share_even_one_float_with_an_input(case):
    inputs = case.inputs()
    shape = case.theirs(*inputs).shape
    for at, t in enumerate(inputs):
        memory = torch.zeros(t.numel() + shape.numel() - 1)
        moved, out = memory[: t.numel()].view(t.shape), memory[t.numel() - 1 :].view(shape)
        with pytest.raises(InputError, match="out overlaps an input"):
            case.ours(*inputs[:at], moved, *inputs[at + 1 :], out=out)


def test_neighbouring_columns_of_one_buffer_do_not_overlap():
    memory = randn(5, 14)
    x, out = memory[:, :7], memory[:, 7:]
    assert_close(kernels.softmax(x, out=out), x.double().softmax(-1))


@before_c
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.matmul(X, X), r"\[4, 7\] and \[4, 7\] don't fit"),
        (lambda: kernels.matmul(X[0], X.T), r"a must have the shape \[M, K\]"),
        (lambda: kernels.linear(X, X), "must come from kernels.pack"),
        (lambda: kernels.linear(X.T, PACKED["weight"]), "needs 7 in its last axis"),
        (lambda: kernels.linear(X, PACKED["weight"], X[0]), r"bias must have the shape \[11\]"),
        (lambda: kernels.pack(X[0]), r"shape \[out, in\]"),
        (lambda: kernels.pack(X.double()), "float32"),
        (lambda: kernels.pack(X.to("meta")), "CPU device"),
        (lambda: kernels.pack(X, torch.int16), "not torch.int16"),
        (lambda: kernels.softmax(X[0, 0]), "at least one axis"),
        (lambda: kernels.softmax(None), "not NoneType"),
        (lambda: kernels.layernorm(X, X[:, 0], None), r"weight must have the shape \[7\]"),
        (lambda: kernels.layernorm(X, None, X), r"bias must have the shape \[7\]"),
        (lambda: kernels.layernorm(X, None, None, -1), "eps must be .* at least 0"),
        (lambda: kernels.layernorm(X, None, None, math.nan), "eps must be a finite"),
        (lambda: kernels.gelu(X, "erf"), "not 'erf'"),
        (lambda: kernels.gelu(X, out=X), "overlaps an input"),
        (lambda: kernels.add_relu(X, X[0]), r"y must have the shape \[4, 7\]"),
        (lambda: kernels.maxpool2d(X, 2), r"\[N, C, H, W\]"),
        (lambda: kernels.maxpool2d(IMAGE, 0), "positive integer"),
        (lambda: kernels.maxpool2d(IMAGE, (2, 2)), "positive integer"),
        (lambda: kernels.maxpool2d(IMAGE, 5), "doesn't fit"),
        (lambda: kernels.attention(X, X, X), r"\[B, H, T, D\]"),
        (lambda: kernels.attention(IMAGE, IMAGE[..., :5], IMAGE), "don't fit"),
        (lambda: kernels.attention(IMAGE, IMAGE, IMAGE[:, :, :3]), "don't fit"),
        (lambda: kernels.attention(IMAGE[:, :1], IMAGE, IMAGE), "shared equally"),
        (lambda: kernels.attention(IMAGE, IMAGE[:, :0], IMAGE[:, :0]), "shared equally"),
        (lambda: kernels.attention(IMAGE[..., :0], IMAGE[..., :0], IMAGE), "nothing to compare"),
        (lambda: kernels.attention(IMAGE, IMAGE, IMAGE, X), "causal must be True or False"),
        (lambda: kernels.attention(IMAGE, IMAGE, IMAGE, scale=math.inf), "scale must be a finite"),
        (lambda: kernels.attention(IMAGE, IMAGE, IMAGE, scale=-math.inf), "scale must be a finite"),
        (lambda: kernels.attention(IMAGE, IMAGE, IMAGE, scale=10**400), "scale must be a finite"),
    ],
)
def test_shapes_and_scalars(call, message):
    with pytest.raises(InputError, match=message):
        call()


@before_c
@each_kernel
def test_a_tensor_whose_memory_was_freed(case):
    """Sharded training frees a parameter's storage in this way, and keeps its shape."""
    inputs = case.inputs()
    inputs[0].untyped_storage().resize_(0)
    with pytest.raises(InputError, match="no memory"):
        case.ours(*inputs)


def test_numpy_scalars_are_numbers():
    assert torch.equal(kernels.maxpool2d(IMAGE, np.int64(2)), kernels.maxpool2d(IMAGE, 2))
    assert torch.equal(kernels.layernorm(X, None, None, np.float32(0.5)), kernels.layernorm(X, None, None, 0.5))


def test_a_missing_compiler_is_named_with_the_way_out(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr(rungs, "function", rungs.function.__wrapped__)
    monkeypatch.setattr(rungs, "_loaded", rungs.library)
    with pytest.raises(InputError, match=r"CC names .* Install gcc or clang"):
        kernels.softmax(X)


def test_the_cases_cover_every_public_kernel():
    assert {case.op for case in CASES} == {*kernels.__all__, "rmsnorm", "rotary"} - {"pack", "Packed"}


@before_c
@pytest.mark.parametrize(
    ("x", "cos", "sin", "message"),
    [
        ((2, 3, 4, 5), (2, 3, 5), (2, 3, 5), "can't be halved"),
        ((2, 3, 4), (2, 3, 4), (2, 3, 4), "x must have the shape"),
        ((2, 3, 4, 6), (3, 6), (3, 6), "cos must have the shape"),
        ((3, 3, 4, 6), (2, 3, 6), (2, 3, 6), "cos must have the shape"),
        ((2, 3, 4, 6), (2, 3, 3), (2, 3, 3), "cos must have the shape"),
        ((2, 3, 4, 6), (2, 3, 6), (1, 3, 6), "sin must have the shape"),
    ],
)
def test_rotary_needs_whole_tables_and_an_even_head(x, cos, sin, message):
    with pytest.raises(InputError, match=message):
        rotary.rotary(randn(*x), randn(*cos), randn(*sin))


@before_c
@pytest.mark.parametrize(("width", "eps", "message"), [(6, 0, "weight must have the shape"), (7, -1, "eps must be")])
def test_rmsnorm_needs_a_weight_for_each_column_and_no_negative_eps(width, eps, message):
    with pytest.raises(InputError, match=message):
        rmsnorm.rmsnorm(X, randn(width), eps)
