"""Ops whose cost lies in more than their shapes: masks, ragged batches, sparse and complex tensors, factorisations."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import needs_torch
from torch import nn
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import ridgeline
from ridgeline import count
from ridgeline.cost import lookup
from ridgeline.cost.rules.attention import pairs
from ridgeline.records import Op, Tensor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def matmul_flops(fn):
    work = count(fn)
    assert work.uncosted == ()
    return work.matmul_flops


@given(st.integers(0, 9), st.integers(0, 9), st.integers(-1, 9), st.integers(-1, 9), st.booleans())
def test_a_band_has_the_pairs_of_its_mask(queries, keys, left, right, lower_right):
    mask, diagonal = torch.ones(queries, keys), keys - queries if lower_right else 0
    mask = mask.tril(diagonal + right) if right >= 0 else mask
    mask = mask.triu(diagonal - left) if left >= 0 else mask
    assert pairs(queries, keys, left=left, right=right, lower_right=lower_right) == mask.sum()


@pytest.mark.parametrize(("bias", "unmasked"), [(causal_lower_right, 410), (causal_upper_left, 210)])
def test_a_causal_bias(bias, unmasked):
    q, k, mask = (
        torch.randn(2, 3, 20, 8, requires_grad=True),
        torch.randn(2, 3, 30, 8, requires_grad=True),
        bias(20, 30),
    )
    assert matmul_flops(lambda: F.scaled_dot_product_attention(q, k, k, mask)) == 6 * unmasked * 4 * 8
    step = lambda: F.scaled_dot_product_attention(q, k, k, mask).sum().backward()  # noqa: E731
    assert matmul_flops(step) == ridgeline.profile(step).matmul_flops == 3 * 6 * unmasked * 4 * 8


def test_a_causal_bias_made_within_a_forecast_step():
    q, k = torch.randn(2, 3, 20, 8), torch.randn(2, 3, 30, 8)
    step = lambda: F.scaled_dot_product_attention(q, k, k, causal_lower_right(20, 30))  # noqa: E731
    assert ridgeline.predict(step, hardware="L4").matmul_flops == 6 * 410 * 4 * 8
    assert step().shape == q.shape


DOCUMENTS = torch.arange(256) // 100
MASKS = {
    "causal": lambda b, h, i, j: i >= j,
    "window": lambda b, h, i, j: (i >= j) & (i - j < 32),
    "documents": lambda b, h, i, j: DOCUMENTS[i] == DOCUMENTS[j],
    "by head": lambda b, h, i, j: i + 50 * h >= j,
}


@pytest.mark.parametrize("name", MASKS)
def test_flex_attention_counts_its_block_mask(name):
    q, at = torch.randn(3, 2, 256, 16), torch.arange(256)
    mask = create_block_mask(MASKS[name], None, 2, 256, 256, device="cpu")
    unmasked = sum(int(MASKS[name](0, head, at[:, None], at).sum()) for head in range(2))
    assert matmul_flops(lambda: flex_attention(q, q, q, block_mask=mask)) == 3 * unmasked * 4 * 16


def test_flex_attention_without_a_mask_and_compiled():
    q, compiled = torch.randn(1, 2, 128, 16), torch.compile(flex_attention)
    assert matmul_flops(lambda: compiled(q, q, q)) == 2 * 128 * 128 * 4 * 16


LENGTHS = [3, 9, 5]


def jagged(*shape, **options):
    return torch.nested.nested_tensor([torch.randn(n, *shape) for n in LENGTHS], layout=torch.jagged, **options)


def test_jagged_attention_counts_each_sequence():
    q, forward = jagged(2, 8, requires_grad=True).transpose(1, 2), 2 * sum(n * n for n in LENGTHS) * 4 * 8
    assert matmul_flops(lambda: F.scaled_dot_product_attention(q, q, q)) == forward
    assert count(lambda: F.scaled_dot_product_attention(q, q, q).values().sum().backward()).matmul_flops == 3 * forward


def test_a_jagged_batch_costs_its_tokens():
    layer, x = nn.Linear(8, 6), jagged(8)
    assert count(lambda: layer(x).relu()) == count(lambda: layer(x.values()).relu())


def test_an_encoder_that_drops_its_padding_is_never_billed_for_it():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 1).eval()
    x, padding = torch.randn(3, 9, 16), torch.arange(9) >= torch.tensor(LENGTHS)[:, None]
    with torch.no_grad():
        work, padded = count(lambda: encoder(x, src_key_padding_mask=padding)), count(lambda: encoder(x))
    assert 17 * 2 * 16 * (4 * 16 + 2 * 32) <= work.matmul_flops < padded.matmul_flops


@pytest.mark.parametrize(
    ("causal", "window", "unmasked"), [(False, [-1, -1], 115), (True, [-1, 0], 66), (True, [1, 0], 31)]
)
def test_packed_sequences(causal, window, unmasked):
    q, offsets = Tensor((17, 2, 8), "bf16"), Tensor((4,), "int32", values=(0, 3, 12, 17))
    op = Op("torch_attn::_varlen_attn", 0, 0, [q, q, q, offsets, offsets, 9, 9, causal, None, window])
    assert lookup(op.name).cost(op).matmul_flops == 2 * unmasked * 4 * 8
    op.args[3:5] = [offsets._replace(values=None)] * 2  # as in a trace, which has no values
    assert lookup(op.name).cost(op) is None


@needs_torch("2.11", "varlen_attn with a window")
def test_the_offsets_of_packed_sequences_are_read_from_a_live_call():
    from torch.nn.attention.varlen import varlen_attn

    q, offsets = torch.randn(17, 2, 8, device="meta"), torch.tensor([0, 3, 12, 17], dtype=torch.int32)
    assert matmul_flops(lambda: varlen_attn(q, q, q, offsets, offsets, 9, 9, window_size=(-1, 0))) == 2 * 66 * 4 * 8


def test_a_convolution_frozen_for_onednn():
    net, x = nn.Sequential(nn.Conv2d(2, 4, 3, stride=2, padding=1), nn.ReLU()).eval(), torch.randn(1, 2, 8, 8)
    frozen, outputs = torch.jit.optimize_for_inference(torch.jit.script(net)), []
    with torch.no_grad():
        for _ in range(3):  # TorchScript optimises after its first calls
            assert matmul_flops(lambda: outputs.append(frozen(x))) == 2 * 16 * 4 * 18
        assert ridgeline.profile(lambda: frozen(x)).matmul_flops == 2 * 16 * 4 * 18
        torch.testing.assert_close(outputs[-1], net(x))


def test_complex_arithmetic_is_counted_in_real_flops(tensors):
    a, image = torch.randn(16, 16, dtype=torch.complex64), torch.randn(1, 2, 6, 6, dtype=torch.complex64)
    filters = torch.randn(4, 2, 3, 3, dtype=torch.complex64)
    assert count(lambda: a @ a) == ridgeline.Work(8 * 16**3, 8 * 16**3, 2 * a.nbytes)
    assert [count(fn).flops for fn in (lambda: a + a, lambda: a * a, lambda: a * 2.0)] == [512, 1536, 512]
    assert matmul_flops(lambda: F.conv2d(image, filters)) == 3 * 2 * 64 * 18  # torch does three real ones


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_a_sparse_product_costs_what_is_stored(layout):
    sparse, dense = torch.eye(1000)[:, :500].to_sparse(layout=layout), torch.randn(500, 8)
    for product in torch.mm, torch.matmul, torch.sparse.mm:
        work = count(lambda product=product: product(sparse, dense))
        assert (work.matmul_flops, work.uncosted) == (2 * 500 * 8, ())
        assert 4 * (500 + 4000 + 8000) < work.bytes < 2 * 4 * (500 + 4000 + 8000)


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.SparseAdam, torch.optim.Adagrad])
@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_a_sparse_gradient_costs_its_rows_whatever_the_table(kind, optimizer):
    def work(rows):
        table, tokens = kind(rows, 32, sparse=True), torch.arange(6).view(2, 3)
        update = optimizer(table.parameters(), lr=0.1)

        def step():
            update.zero_grad()
            table(tokens).sum().backward()
            update.step()

        step()
        return count(step)

    assert work(100) == work(100_000)
    assert work(100).uncosted == ()
    assert work(100).bytes > 4 * 6 * 32 * 4


def test_a_trace_never_bills_a_sparse_tensor_by_its_shape(tmp_path):
    table, sparse = nn.Embedding(100_000, 32, sparse=True), torch.eye(1000).to_sparse_csr()
    update = torch.optim.SGD(table.parameters(), lr=0.1)
    with torch.profiler.profile(record_shapes=True) as profiler:
        table(torch.arange(6)).sum().backward()
        update.step()
        sparse @ torch.ones(1000, 8)
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    profile = ridgeline.load(tmp_path / "trace.json", hardware="L4")
    assert (profile.matmul_flops, profile.bytes < 200_000) == (0, True)
    assert {"aten::mm", "aten::add_"} <= {row.op for row in profile.rows if row.bytes is None}


def test_fourier_transforms(tensors):
    x, each = torch.randn(3, 1024), 5 * 1024 * 10
    z = torch.complex(x, x)
    assert count(lambda: torch.fft.fft(z)) == ridgeline.Work(3 * each, 0, 2 * z.nbytes)
    assert count(lambda: torch.fft.rfft(x)) == ridgeline.Work(3 * each // 2, 0, x.nbytes + 3 * 513 * 8)
    assert count(lambda: torch.fft.fft2(z)).flops == round(5 * 3072 * math.log2(3072))


@pytest.mark.parametrize(
    ("fn", "flops"),
    [
        (torch.linalg.cholesky, 30**3 / 3),
        (torch.linalg.inv, 2 * 30**3),
        (torch.linalg.lu_factor, 2 * 30**3 / 3),
        (torch.linalg.det, 2 * 30**3 / 3),
        (lambda a: torch.linalg.solve(a, a[..., :5]), 2 * 30**3 / 3 + 2 * 30**2 * 5),
        (lambda a: torch.linalg.solve_triangular(a, a[..., :5], upper=True), 30**2 * 5),
        (torch.linalg.eigvalsh, 4 * 30**3 / 3),
        (torch.linalg.svdvals, 8 * 30**3 / 3),
    ],
)
def test_factorisations_have_their_textbook_flops(tensors, fn, flops):
    a = torch.eye(30).repeat(2, 1, 1)
    work = count(lambda: fn(a))
    assert (work.flops, work.matmul_flops, work.uncosted) == (pytest.approx(2 * flops, abs=70), 0, ())


@pytest.mark.parametrize("shape", [(6, 3), (3, 6), (2, 4, 4)])
@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
def test_qr_writes_the_factors_of_its_mode(shape, mode):
    a = torch.randn(shape)
    assert count(lambda: torch.linalg.qr(a, mode)).bytes == a.nbytes + sum(t.nbytes for t in torch.linalg.qr(a, mode))
