"""Cases that other counters get wrong, against closed forms: live, on fake tensors and on meta tensors."""

import gc
import sys
import warnings
from contextlib import nullcontext
from itertools import product

import pytest
import torch
import torch.nn.functional as F
import transformers
from support import require, require_transformers
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.attention import SDPBackend, sdpa_kernel

import ridgeline
from ridgeline import count

ATTENTION = 12_582_912


@pytest.fixture(params=[nullcontext, torch.no_grad, torch.inference_mode], ids=["grad", "no_grad", "inference"])
def flops(request, tensors):
    def counted(fn):
        with request.param():
            work = count(fn)
        assert work.uncosted == ()
        return work.matmul_flops

    return counted


def qkv(kv_heads=12, **options):
    return [torch.randn(1, heads, 64, 64, **options) for heads in (12, kv_heads, kv_heads)]


def test_attention(flops):
    inputs = qkv()
    assert flops(lambda: F.scaled_dot_product_attention(*inputs)) == ATTENTION


def test_causal_attention(flops):
    inputs = qkv()
    assert flops(lambda: F.scaled_dot_product_attention(*inputs, is_causal=True)) == 6_389_760


def test_grouped_heads_share_their_bytes(tensors):
    q, k, v = qkv(kv_heads=4)
    work = count(lambda: F.scaled_dot_product_attention(q, k, v, enable_gqa=True))
    assert work.matmul_flops == ATTENTION
    assert work.bytes == 2 * q.nbytes + 2 * q.nbytes // 3


@pytest.mark.parametrize("backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH], ids=lambda b: b.name)
@pytest.mark.parametrize(("causal", "forward"), [(False, ATTENTION), (True, 6_389_760)])
def test_attention_backward_is_twice_forward(tensors, backend, causal, forward):
    inputs = qkv(requires_grad=True)
    with nullcontext() if tensors == "meta" else sdpa_kernel(backend):
        work = count(lambda: F.scaled_dot_product_attention(*inputs, is_causal=causal).sum().backward())
    assert work.matmul_flops == 3 * forward


@pytest.mark.parametrize("backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH], ids=lambda b: b.name)
def test_attention_backward_counted_alone(tensors, backend):
    with nullcontext() if tensors == "meta" else sdpa_kernel(backend):
        loss = F.scaled_dot_product_attention(*qkv(requires_grad=True)).sum()
    assert count(loss.backward).matmul_flops == 2 * ATTENTION


@pytest.mark.parametrize("state", ["train", "eval", "frozen"])
@pytest.mark.parametrize("need_weights", [False, True])
def test_multi_head_attention(flops, state, need_weights):
    layer = nn.MultiheadAttention(64, 4, batch_first=True).train(state == "train").requires_grad_(state != "frozen")
    x = torch.randn(2, 10, 64)
    assert flops(lambda: layer(x, x, x, need_weights=need_weights)) == 8 * 20 * 64 * 64 + 4 * 2 * 100 * 64


@pytest.mark.parametrize("state", ["train", "eval", "frozen"])
def test_encoder_layer(flops, state):
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
    layer.train(state == "train").requires_grad_(state != "frozen")
    x = torch.randn(2, 10, 64)
    assert flops(lambda: layer(x)) == 8 * 20 * 64 * 64 + 4 * 2 * 100 * 64 + 4 * 20 * 64 * 128


@pytest.mark.parametrize(("kind", "expected"), [(nn.LSTM, 72_000), (nn.GRU, 54_000), (nn.RNN, 18_000)])
def test_recurrent(flops, kind, expected):
    layer, x = kind(10, 20), torch.randn(5, 3, 10)
    assert flops(lambda: layer(x)) == expected


def test_stacked_bidirectional_lstm(flops):
    layer, x = nn.LSTM(10, 20, num_layers=2, bidirectional=True), torch.randn(5, 3, 10)
    assert flops(lambda: layer(x)) == 2 * 15 * 2 * 80 * ((10 + 20) + (40 + 20))


@pytest.mark.parametrize(("kind", "forward"), [(nn.LSTM, 72_000), (nn.GRU, 54_000)])
def test_recurrent_backward(tensors, kind, forward):
    layer, x = kind(10, 20), torch.randn(5, 3, 10, requires_grad=True)
    h = torch.randn(1, 3, 20, requires_grad=True)
    work = count(lambda: layer(x, (h, h) if kind is nn.LSTM else h)[0].sum().backward())
    assert (work.matmul_flops, work.uncosted) == (3 * forward, ())


@pytest.mark.parametrize(
    ("make", "forward"),
    [
        (lambda: nn.ConvTranspose2d(8, 4, 3, stride=2), 28_800),
        (lambda: nn.Conv2d(8, 4, 3, groups=2), 2 * (2 * 4 * 9) * 4 * 9),
        (lambda: nn.Conv2d(8, 8, 3, groups=8, padding=1), 2 * (2 * 8 * 25) * 9),
    ],
    ids=["transposed", "grouped", "depthwise"],
)
@pytest.mark.parametrize(("for_input", "for_weight"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_convolution_costs_one_forward_for_each_gradient(tensors, make, forward, for_input, for_weight):
    layer = make()
    layer.weight.requires_grad_(bool(for_weight))
    x = torch.randn(2, 8, 5, 5, requires_grad=bool(for_input))
    assert count(lambda: layer(x).sum().backward()).matmul_flops == (1 + for_input + for_weight) * forward


@pytest.mark.parametrize(
    ("op", "shapes", "expected"),
    [
        (lambda a, b: a @ b, [(3, 1, 4, 5), (2, 5, 6)], 2 * 6 * 4 * 5 * 6),
        (lambda a, b: a @ b, [(5,), (2, 5, 6)], 2 * 2 * 5 * 6),
        (lambda a, b: torch.einsum("bij,bjk->bik", a, b), [(2, 4, 5), (2, 5, 6)], 480),
        (lambda a, b: torch.einsum("ij,j->i", a, b), [(4, 5), (5,)], 40),
        (lambda a, b: torch.einsum("i,i->", a, b), [(5,), (5,)], 10),
        (lambda a, b: torch.tensordot(a, b, 2), [(3, 4, 5), (4, 5, 6)], 720),
        (torch.mv, [(4, 5), (5,)], 40),
        (torch.dot, [(5,), (5,)], 10),
        (torch._addmm_activation, [(6,), (4, 5), (5, 6)], 240),
        (F.linear, [(2, 4, 5), (6, 5), (6,)], 480),
        (F.conv1d, [(2, 3, 10), (4, 3, 3)], 2 * 64 * 9),
    ],
)
def test_contractions(flops, op, shapes, expected):
    inputs = [torch.randn(shape) for shape in shapes]
    assert flops(lambda: op(*inputs)) == expected


def test_int8_matmul(flops):
    a, b = torch.ones(32, 16, dtype=torch.int8), torch.ones(16, 8, dtype=torch.int8)
    assert flops(lambda: torch._int_mm(a, b)) == 2 * 32 * 16 * 8


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
def test_quantised_linear(dtype):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(32, 48)), dtype=dtype)
    x = torch.randn(2, 5, 32)
    assert count(lambda: model(x)).matmul_flops == 2 * 10 * 32 * 48


def small_net():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.GELU(), nn.Linear(144, 8)), torch.randn(2, 3, 8, 8)


SMALL_NET = 2 * 288 * 27 + 2 * 2 * 144 * 8


def test_autocast_counts_as_eager(flops):
    (model, x), inputs = small_net(), qkv()
    with torch.autocast("cpu", torch.bfloat16):
        assert flops(lambda: (model(x), F.scaled_dot_product_attention(*inputs))) == SMALL_NET + ATTENTION


def test_compiled_code_counts_as_eager(tensors):
    model, x = small_net()
    compiled = torch.compile(model)
    assert count(lambda: compiled(x)).matmul_flops == SMALL_NET


def test_compiled_code_is_profiled_with_the_same_contractions():
    require("g++", "clang++")
    model, x = small_net()
    compiled = torch.compile(model)
    with torch.no_grad():
        assert ridgeline.profile(lambda: compiled(x)).matmul_flops == SMALL_NET


def test_shared_weights_count_once_a_call(flops):
    first, second, x = nn.Linear(8, 8), nn.Linear(8, 8), torch.randn(4, 8)
    second.weight = first.weight
    model = nn.Sequential(first, second, first)
    assert flops(lambda: model(x)) == 3 * 2 * 4 * 8 * 8


@pytest.mark.parametrize(
    ("implementation", "scope"),
    # Eager routing reads the data, so it can't run without any.
    [("eager", nullcontext), *product(["grouped_mm", "batched_mm"], [nullcontext, FakeTensorMode])],
)
def test_mixture_of_experts_counts_active_experts(implementation, scope):
    require_transformers("5.0", "these ways to run experts")
    config = transformers.MixtralConfig(
        hidden_size=32, intermediate_size=64, num_local_experts=8, num_experts_per_tok=2, num_attention_heads=4
    )
    config.num_hidden_layers, config.num_key_value_heads = 1, 4
    config._experts_implementation = implementation
    with scope(), torch.no_grad():
        model = transformers.AutoModel.from_config(config, dtype=torch.bfloat16).eval()
        block, x = model.layers[0].mlp, torch.randn(1, 10, 32, dtype=torch.bfloat16)
        work = count(lambda: block(x))
    assert (work.matmul_flops, work.uncosted) == (2 * 10 * 32 * 8 + 2 * (10 * 2) * 3 * 32 * 64, ())


def test_embedding_bills_the_rows_touched(tensors):
    table, tokens = nn.Embedding(50_000, 64), torch.zeros(3, dtype=torch.long)
    assert count(lambda: table(tokens)) == ridgeline.Work(bytes=2 * 3 * 64 * 4 + 3 * 8)


def test_views_are_free_and_copies_are_not(tensors):
    x = torch.randn(4, 6, 8)
    assert count(lambda: x.reshape(24, 8).t()[1:, None].expand(-1, 3, -1).to(torch.float32)) == ridgeline.Work()
    assert count(lambda: x.contiguous().flatten()).bytes == 0
    assert count(lambda: x.transpose(0, 1).reshape(-1)).bytes == 2 * x.nbytes
    assert count(lambda: x.transpose(0, 1).contiguous()).bytes == 2 * x.nbytes
    assert count(lambda: x.to(torch.bfloat16)).bytes == x.nbytes * 3 // 2


def test_a_broadcast_or_repeated_input_counts_once(tensors):
    x, row = torch.randn(16, 8), torch.randn(8)
    assert count(lambda: x + row.expand(16, 8)).bytes == 2 * x.nbytes + row.nbytes
    assert count(lambda: x * x).bytes == 2 * x.nbytes


def test_a_70b_model_is_counted_without_weights():
    config = transformers.LlamaConfig(
        hidden_size=8192, intermediate_size=28672, num_attention_heads=64, num_key_value_heads=8, num_hidden_layers=80
    )
    with FakeTensorMode(), torch.no_grad():
        model, tokens = transformers.LlamaModel(config), torch.zeros(1, 128, dtype=torch.long)
        weights = sum(p.numel() for p in model.layers.parameters() if p.ndim == 2)
        work = count(lambda: model(tokens, use_cache=False))
    assert work.uncosted == ()
    assert work.matmul_flops == pytest.approx(2 * 128 * weights, rel=0.003)


def test_counting_fake_tensors_loses_no_references_to_none():
    with FakeTensorMode():
        x = torch.empty(4)

    def references():
        ridgeline.count(lambda: [x + x for _ in range(200)])
        gc.collect()
        return sys.getrefcount(None)

    assert references() < references() + 100
