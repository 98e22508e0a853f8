import pytest
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from support import MIB, PAPER_CPU, paper_profile
from torch import nn

from ridgeline import kernels
from ridgeline.records import Frame, MatmulRate, Site
from ridgeline.records.hardware import System
from ridgeline.roofline.evidence import Usage


def findings(fn, **options):
    with torch.no_grad():
        return {finding.kind: finding for finding in paper_profile(fn, **options).findings}


@pytest.mark.parametrize("native", [False, True])
def test_a_dtype_is_blamed_only_where_it_is_emulated(native):
    hardware = replace(PAPER_CPU, matmul={"fp32": MatmulRate(90e9, True), "fp16": MatmulRate(20e9, native)})
    a = torch.ones(256, 256, dtype=torch.float16)
    assert ("emulated-dtype" in findings(lambda: a @ a, hardware=hardware)) != native


def test_a_slow_library_is_told_apart_from_a_bad_shape():
    hardware = replace(PAPER_CPU, matmul={"fp32": MatmulRate(40e9, True, 90e9)})
    a = torch.ones(256, 256)
    assert "oneDNN reaches 90.0 GFLOP/s" in findings(lambda: a @ a, hardware=hardware)["slow-matmul"].advice


def test_attentions_backward_pass_is_not_taken_to_have_a_mask():
    q = torch.ones(1, 4, 256, 64, requires_grad=True)
    out = F.scaled_dot_product_attention(q, q, q, is_causal=True)
    assert "is_causal" not in findings(lambda: out.backward(out))["slow-attention"].advice


def test_a_chain_of_passes_has_all_but_one_at_stake():
    x = torch.ones(MIB)
    finding = findings(lambda: (x * 2 + 1).relu(), time_s=lambda item: 1e-3 if item.call.cost.bytes else 0)
    assert finding["fusable-chain"].at_stake_s == pytest.approx(2e-3)


def test_unrelated_passes_are_no_chain():
    x, y = torch.ones(MIB), torch.ones(MIB)
    assert "fusable-chain" not in findings(lambda: (x * 2, y + 1))


@pytest.mark.parametrize(("tokens", "streamed"), [(1, True), (256, False)])
def test_weights_streamed_for_one_token(tokens, streamed):
    layer, x = nn.Linear(2048, 4096), torch.ones(tokens, 2048)
    assert ("streamed-weights" in findings(lambda: layer(x))) == streamed


def test_copies():
    x = torch.ones(1024, 1024)
    assert "contiguous [1024,1024]" in findings(lambda: x.t().contiguous())["copies"].detail


def test_tiny_ops():
    x = torch.ones(4)
    assert "50 ops" in findings(lambda: [x + x for _ in range(50)], time_s=lambda _: 5e-6)["tiny-ops"].detail


@pytest.mark.parametrize(("dropout", "unfused"), [(0.1, True), (0.0, False)])
def test_unfused_attention(dropout, unfused):
    q = torch.ones(1, 4, 128, 64)
    found = findings(lambda: F.scaled_dot_product_attention(q, q, q, dropout_p=dropout))
    assert ("unfused-attention" in found) == unfused


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_folds_only_in_inference(training):
    model, x = nn.Sequential(nn.Conv2d(4, 32, 1), nn.BatchNorm2d(32)).train(training), torch.ones(2, 4, 64, 64)
    assert ("foldable-batch-norm" in findings(lambda: model(x))) != training


@pytest.mark.parametrize("fused", [False, True])
def test_unfused_optimizer(fused):
    weight = nn.Parameter(torch.ones(MIB))
    weight.grad = torch.ones(MIB)
    optimizer = torch.optim.AdamW([weight], fused=fused)
    optimizer.step()
    assert ("unfused-optimizer" in findings(optimizer.step)) != fused


def test_our_kernels_get_no_advice_that_is_meant_for_torchs():
    q, x = torch.ones(1, 4, 256, 64), torch.ones(1024, 1024)
    found = findings(lambda: (kernels.attention(q, q, q, causal=True), kernels.add_relu(kernels.gelu(x), x)))
    assert list(found) == ["own-kernels"]
    assert len(found["own-kernels"].rows) == 3


@pytest.mark.parametrize(("dtype", "narrower"), [("fp32", True), ("int8", False)])
def test_a_packed_weight_shows_in_its_own_shape_and_width(dtype, narrower):
    x, weight = torch.ones(1, 1000), kernels.pack(torch.ones(9001, 1000), dtype)
    profile = paper_profile(lambda: kernels.linear(x, weight))
    assert profile.rows[0].shapes == [[1, 1000], [9001, 1000]]
    assert profile.findings[0].kind == "streamed-weights"
    assert ("8-bit" in profile.findings[0].advice) == narrower


@pytest.mark.parametrize(
    ("working", "library", "is_named"), [(3, "numpy", True), (2, "numpy", False), (3, "json", False)]
)
def test_ops_that_wait_for_another_librarys_threads_are_blamed_on_its_line(working, library, is_named):
    a, site = torch.ones(256, 256), Site((Frame("train.py", 9, "main"),), "other", "library", library)
    hardware = replace(PAPER_CPU, system=System(**dict.fromkeys(System.__struct_fields__) | {"usable_cores": 2}))
    observed = {"usage": Usage(2, 2.0, 0, 0, working, 0.5), "python": {site: 0.02}}
    found = findings(lambda: a @ a, hardware=hardware, time_s=lambda item: 0.02, **observed)
    assert ("thread-pools" in found, "slow-matmul" in found) == (is_named, not is_named)
    if is_named:
        assert found["thread-pools"].line == 9
        assert 0.039 < found["thread-pools"].at_stake_s < 0.04
