"""The sizes that the rules give, and which of an op's bytes come round once a step."""

from collections import Counter

import pytest
import torch
from torch.nn import functional as F

import ridgeline
from ridgeline.capture.counting import calls_in
from ridgeline.cost import lookup
from ridgeline.cost.residency import persistent_bytes
from ridgeline.records import Op, Tensor
from ridgeline.records.contractions import AttentionSize, MatmulSize


def t(*shape, dtype=torch.float32, grad=False):
    return torch.ones(shape, dtype=dtype, requires_grad=grad)


def contracting(fn):
    return [call for call in calls_in(fn) if call.cost and call.cost.matmul_flops]


def sizes_of(fn):
    calls = contracting(fn)
    for call in calls:
        assert sum(size.flops for size in call.cost.contractions) == pytest.approx(call.cost.matmul_flops)
    return Counter(size for call in calls for size in call.cost.contractions)


PRODUCTS = {
    "transposed": (lambda: t(5, 3).T @ t(7, 5).T, (1, 3, 7, 5)),
    "addmm with a whole matrix": (lambda: torch.addmm(t(3, 7), t(3, 5), t(5, 7)), (1, 3, 7, 5)),
    "addbmm sums over its batch": (lambda: torch.addbmm(t(3, 7), t(2, 3, 5), t(2, 5, 7)), (1, 3, 7, 10)),
    "a stack by one matrix": (lambda: t(2, 3, 5) @ t(5, 7), (1, 6, 7, 5)),
    "broadcast both ways": (lambda: t(2, 1, 3, 5) @ t(4, 5, 7), (8, 3, 7, 5)),
    "a vector by a stack": (lambda: t(5) @ t(4, 5, 7), (4, 1, 7, 5)),
    "a stack by a vector": (lambda: t(4, 3, 5) @ t(5), (1, 12, 1, 5)),
    "einsum": (lambda: torch.einsum("bkm,bnk->bmn", t(2, 5, 3), t(2, 7, 5)), (2, 3, 7, 5)),
    "vecdot down the columns": (lambda: torch.linalg.vecdot(t(5, 3), t(5, 3), dim=0), (1, 3, 1, 5)),
    "square": (lambda: F.linear(t(4, 4, 4), t(4, 4), t(4)), (1, 16, 4, 4)),
    "complex, as a real product": (lambda: t(3, 5, dtype=torch.cfloat) @ t(5, 7, dtype=torch.cfloat), (1, 3, 14, 10)),
    "grouped convolution": (lambda: F.conv2d(t(2, 8, 9, 9), t(12, 2, 3, 3), stride=2, groups=4), (4, 32, 3, 18, 1, 9)),
    "transposed convolution": (lambda: F.conv_transpose2d(t(2, 8, 5, 5), t(8, 4, 3, 3), stride=2), (1, 50, 36, 8)),
}


@pytest.mark.parametrize("case", PRODUCTS)
def test_a_products_size(case):
    fn, size = PRODUCTS[case]
    assert sizes_of(fn) == {MatmulSize(*size): 1}


def test_bilinear_is_a_product_and_then_a_dot_product_for_each_row():
    found = sizes_of(lambda: F.bilinear(t(3, 5), t(3, 4), t(7, 5, 4)))
    assert found == {MatmulSize(1, 3, 28, 5): 1, MatmulSize(3, 7, 1, 4): 1}


def test_each_gradient_is_a_product_of_its_own():
    x, weight = t(2, 8, 9, 9, grad=True), t(12, 8, 3, 3, grad=True)
    forward = MatmulSize(1, 98, 12, 72, taps=9)
    for_input, for_weight = MatmulSize(1, 98, 72, 12), MatmulSize(1, 72, 12, 98)
    assert sizes_of(lambda: F.conv2d(x, weight).sum().backward()) == {forward: 1, for_input: 1, for_weight: 1}
    assert sizes_of(lambda: F.conv2d(x.detach(), weight).sum().backward()) == {forward: 1, for_weight: 1}


def test_attention_with_grouped_heads_going_both_ways():
    q, k, v = (t(2, heads, 16, 8, grad=True) for heads in (6, 2, 2))
    found = sizes_of(lambda: F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).sum().backward())
    assert found == {AttentionSize(4, 3, 16, 16, 8.5, 16, backward=backward): 1 for backward in (False, True)}


def bf16(*shape):
    return Tensor(shape, "bf16")


@pytest.mark.parametrize(
    ("name", "args", "size"),
    [
        ("aten::_grouped_mm", [bf16(64, 5), bf16(4, 5, 7)], MatmulSize(4, 16, 7, 5)),
        ("aten::_grouped_mm", [bf16(5, 64), bf16(64, 7), Tensor((4,), "int32")], MatmulSize(4, 5, 7, 16)),
        ("aten::_grouped_mm", [bf16(4, 3, 5), bf16(5, 28)], MatmulSize(4, 3, 7, 5)),
        ("aten::_scaled_mm", [Tensor((3, 16), "fp4x2"), Tensor((16, 7), "fp4x2")], MatmulSize(1, 3, 7, 32)),
        (
            "aten::_weight_int4pack_mm",
            [bf16(3, 256), Tensor((8, 2, 32, 4), "int32"), 32, bf16(8, 64, 2)],
            MatmulSize(1, 3, 64, 256),
        ),
        ("ridgeline::linear", [bf16(3, 5), bf16(1, 5, 16), None, False, bf16(3, 7)], MatmulSize(1, 3, 7, 5)),
        ("triton_tem_fused_addmm_0", [bf16(7), bf16(3, 5), bf16(5, 7), bf16(3, 7)], MatmulSize(1, 3, 7, 5)),
        (
            "flash_attn::_flash_attn_forward",  # [B, T, H, D]
            [bf16(2, 16, 6, 8), bf16(2, 16, 2, 8), bf16(2, 16, 2, 8), 0.0, 1.0, True, -1, -1],
            AttentionSize(4, 3, 16, 16, 8.5, 16),
        ),
    ],
)
def test_packed_grouped_and_gpu_only_ops(name, args, size):
    assert lookup(name).cost(Op(name, 0, 0, args)).contractions == (size,)


def test_a_linear_layer_whose_operands_disagree_is_unknown():
    args = [bf16(2048, 512), bf16(2048, 160, 300), bf16(10, 300), bf16(10)]
    assert lookup("aten::linear").cost(Op("aten::linear", 0, 0, args)) is None


@pytest.mark.parametrize(
    ("fn", "nbytes"),
    [
        (lambda: F.linear(t(32, 5), t(7, 5), t(7)), 4 * (35 + 7)),
        (lambda: torch._int_mm(t(32, 8, dtype=torch.int8), t(8, 16, dtype=torch.int8)), 8 * 16),
        (lambda: F.conv1d(t(2, 4, 9), t(6, 4, 3)), 4 * 72),
        (lambda: t(2, 32, 5) @ t(2, 5, 32), 0),
        (lambda: t(2, 1, 5) @ t(2, 5, 32), 4 * 320),
        (lambda: F.scaled_dot_product_attention(*(t(1, 2, 16, 8) for _ in range(3))), 0),
        (lambda: F.scaled_dot_product_attention(t(1, 8, 1, 8), t(1, 1, 16, 8), t(1, 1, 16, 8), enable_gqa=True), 1024),
    ],
)
def test_weights_and_kv_caches_are_persistent(fn, nbytes):
    assert [persistent_bytes(call) for call in contracting(fn)] == [nbytes]


@pytest.mark.parametrize(
    ("step", "elements"),
    [
        (lambda: t(4, 6) + t(4, 6), 0),
        (lambda: t(4, 6).T * 2, 0),
        (lambda: t(4, 6) * t(6), 24),
        (lambda: t(4, 6) + t(6, 4).T, 24),
        (lambda: t(4, 6)[:, :3].neg(), 12),
        (lambda: t(4, 6).T.contiguous(), 24),
        (lambda: F.conv2d(t(1, 2, 4, 4), t(3, 2, 1, 1)), 32 + 6 + 48),
        (lambda: F.conv2d(t(1, 4, 4, 2).permute(0, 3, 1, 2), t(3, 2, 1, 1)), 0),
    ],
)
def test_elements_that_a_gpu_cannot_stream(step, elements):
    assert sum(row.strided_elements for row in ridgeline.predict(step, hardware="L4").rows) == elements
