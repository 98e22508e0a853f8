"""Awkward tensors, and one small call of each kernel beside the same thing in torch."""

import math
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F

from ridgeline import kernels
from ridgeline.kernels.ops.rmsnorm.kernel import rmsnorm
from ridgeline.kernels.ops.rotary.kernel import rotary

LAYOUTS = ("dense", "transposed", "strided", "padded", "offset", "unaligned", "expanded")


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def laid_out(t, layout):
    """The same values, placed otherwise, with NaN in the gaps. Only "expanded" changes them."""
    if layout == "dense" or t.numel() == 0 or t.ndim == 0:
        return t
    *outer, last = t.shape
    if layout == "expanded":
        return t[:1].expand(t.shape)
    if layout == "unaligned":  # torch's own copy may assume whole floats, so this goes through bytes
        memory = bytearray(b"\0" + t.numpy().tobytes())
        return torch.frombuffer(memory, dtype=t.dtype, offset=1).view(t.shape)
    return {
        "transposed": lambda: torch.empty(t.shape[::-1]).permute(*range(t.ndim)[::-1]),
        "strided": lambda: torch.full((*outer, 2 * last), math.nan)[..., ::2],
        "padded": lambda: torch.full((*outer, last + 3), math.nan)[..., 1:-2],
        "offset": lambda: torch.full((t.numel() + 2,), math.nan)[1:-1].view(t.shape),
    }[layout]().copy_(t)


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def assert_close(got, want, atol=1e-5, rtol=1e-5):
    assert got.dtype == torch.float32
    torch.testing.assert_close(got.double(), want.double(), atol=atol, rtol=rtol, equal_nan=True)


def attention_formula(q, k, v, causal=False, scale=None):
    k, v = (t.repeat_interleave(q.shape[1] // max(1, k.shape[1]), 1) for t in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return scores.softmax(-1) @ v


def rmsnorm_formula(x, weight, eps):
    return x / (x.square().mean(-1, keepdim=True) + eps).sqrt() * weight


def rotary_formula(x, cos, sin):
    (a, b), (cos_a, cos_b), (sin_a, sin_b) = (t.chunk(2, -1) for t in (x, cos[:, :, None], sin[:, :, None]))
    return torch.cat([a * cos_a - b * sin_a, b * cos_b + a * sin_b], -1)


class Case(NamedTuple):
    op: str
    ours: Callable
    theirs: Callable
    shapes: list[tuple[int, ...]]

    def inputs(self, seed=0):
        return [randn(*shape, seed=seed + at) for at, shape in enumerate(self.shapes)]

    def expected(self, inputs):
        return self.theirs(*(t.double() for t in inputs))


WEIGHT = randn(11, 7, seed=99)
PACKED = {}  # filled by a fixture, since packing needs the compiler and the tests' own cache

CASES = [
    Case("matmul", kernels.matmul, torch.matmul, [(5, 7), (7, 3)]),
    Case(
        "linear",
        lambda x, bias, out=None: kernels.linear(x, PACKED["weight"], bias, out=out),
        lambda x, bias: F.linear(x, WEIGHT.to(x.dtype), bias),
        [(2, 5, 7), (11,)],
    ),
    Case(
        "attention",
        lambda q, k, v, out=None: kernels.attention(q, k, v, True, out=out),
        lambda q, k, v: attention_formula(q, k, v, True),
        [(2, 4, 9, 8), (2, 2, 9, 8), (2, 2, 9, 8)],
    ),
    Case("softmax", kernels.softmax, lambda x: x.softmax(-1), [(5, 7)]),
    Case("layernorm", kernels.layernorm, lambda x, w, b: F.layer_norm(x, (7,), w, b), [(5, 7), (7,), (7,)]),
    Case(
        "rmsnorm",
        lambda x, weight, out=None: rmsnorm(x, weight, 1e-3, out=out),
        lambda x, weight: rmsnorm_formula(x, weight, 1e-3),
        [(5, 7), (7,)],
    ),
    Case("rotary", rotary, rotary_formula, [(2, 5, 3, 6), (1, 5, 6), (1, 5, 6)]),
    Case("gelu", kernels.gelu, F.gelu, [(5, 7)]),
    Case("add_relu", kernels.add_relu, lambda x, y: (x + y).relu(), [(5, 7), (5, 7)]),
    Case(
        "maxpool2d",
        lambda x, out=None: kernels.maxpool2d(x, 2, out=out),
        lambda x: F.max_pool2d(x, 2),
        [(2, 3, 5, 7)],
    ),
]
each_kernel = pytest.mark.parametrize("case", CASES, ids=[case.op for case in CASES])
