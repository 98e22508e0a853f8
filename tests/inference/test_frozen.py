"""A frozen twin owns its weights, and computes what torch would from its own state dict."""

import copy
import gc
import io
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import safetensors.torch
import torch
from support import has_torch
from torch import distributed, nn
from torch.nn.utils import parametrizations, prune
from transformers import AutoModelForCausalLM

import ridgeline
from ridgeline import InputError, accelerate, kernels
from ridgeline.inference import loans
from ridgeline.inference.packed_weight import PackedWeight

from . import layers
from .layers import assert_close, assert_same, block, ops_of, says_once, scrambled
from .test_huggingface import IDS, decoder, generated
from .test_sharing import CHANGES

each_format = pytest.mark.parametrize("weights", ["fp32", "bf16", "int8"])


@pytest.fixture(autouse=True)
def _integer_products_round_their_input(request, monkeypatch):
    if not any(exact in request.node.name for exact in ("fp32", "bf16")):
        monkeypatch.setattr(layers, "ATOL", 1.5e-3)


def from_its_state(fast, model):
    """A plain model like `model`, with the twin's weights."""
    plain = copy.deepcopy(model)
    plain.load_state_dict({name: t.clone() for name, t in fast.state_dict().items()}, assign=True)
    return plain


def is_packed(fast):
    ran = ops_of(lambda: fast(torch.randn(3, 12)))
    return isinstance(fast[0].weight, PackedWeight) and ran["ridgeline::linear"] == 2


@pytest.mark.parametrize("backend", ["packed", "torch"], indirect=True)
@pytest.mark.parametrize(("weights", "step"), [("fp32", 0), ("bf16", 2**-8), ("int8", 1 / 254), (torch.int8, 1 / 254)])
def test_it_is_rounded_alike_at_every_size_and_in_its_state_dict(weights, step):
    before = (layer := nn.Linear(12, 40)).weight.clone()
    fast = accelerate(layer, weights=weights, frozen=True)
    rounded = from_its_state(fast, layer)
    assert step / 4 <= (rounded.weight - before).abs().max() / before.abs().max() <= step
    for rows in (1, 300):
        assert_same(fast, rounded, torch.randn(rows, 12))
    assert ops_of(lambda: fast(torch.randn(3, 12)))["ridgeline::linear"] == 1
    assert torch.equal(layer.weight, before)
    assert_same(accelerate(fast), rounded)
    assert_same(accelerate(fast, frozen=True), rounded)


@torch.no_grad()
def test_it_never_follows_the_original():
    for change in CHANGES.values():
        model = nn.Sequential(block(), nn.BatchNorm1d(9)).eval()
        fast, before = accelerate(model, frozen=True), copy.deepcopy(model)
        fast(torch.randn(3, 12))
        model[1].running_mean += 1
        change(model[0])
        assert_same(fast, before)


@pytest.mark.parametrize("weights", ["fp32", "int8"])
@pytest.mark.parametrize("change", [name for name in CHANGES if name not in ("numpy", "negated")])
@torch.no_grad()
def test_a_write_to_its_own_weights_takes_effect(weights, change):
    fast, x = accelerate(model := block(), weights=weights, frozen=True), torch.randn(3, 12)
    before, original = fast(x), model(x)
    CHANGES[change](fast)
    assert torch.equal(model(x), original)
    torch.manual_seed(1)
    CHANGES[change](model)  # for its structure
    assert_same(fast, from_its_state(fast, model), x)
    assert fast(x).shape != before.shape or (fast(x) - before).abs().max() > 1e-3


WRITES = {
    "rows": lambda w: w.data.__setitem__(slice(3, 20), 0),
    "a mask": lambda w: w.__setitem__(w > 0, 0),
    "a transposed view": lambda w: w.T[2].mul_(3),
    "a flat view": lambda w: w.view(-1)[::7].zero_(),
    "reshaped": lambda w: w.reshape(4, -1)[1].fill_(1),
    "chunks": lambda w: [part.add_(at) for at, part in enumerate(w.chunk(3))],
    "out": lambda w: torch.mul(w, 2, out=w),
    "from itself": lambda w: w[:5].copy_(w[5:10]),
    "a merge": lambda w: w.addmm_(torch.ones(40, 2), torch.ones(2, 12)),
    "init": lambda w: nn.init.eye_(w),
    "a copy only": lambda w: w.T.contiguous().zero_(),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("write", WRITES)
def test_a_packed_weight_is_written_as_a_plain_one_is(mode, write):
    fast = accelerate(layer := nn.Linear(12, 40), frozen=True)
    state = fast.state_dict()
    with mode():
        WRITES[write](fast.weight), WRITES[write](layer.weight)
    assert torch.equal(fast.weight, layer.weight) and torch.equal(state["weight"], layer.weight)
    assert_same(fast, layer)


@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.detach().numpy().fill(0),
        lambda w: torch.from_dlpack(w.detach()),
        lambda w: w.t_(),
        lambda w: w.set_(torch.zeros(40, 12)),
        lambda w: w.view(torch.int32),
        lambda w: w[0].fill_(torch.nan),
        lambda w: torch._neg_view(w),
    ],
)
def test_a_write_that_cannot_take_effect_raises_and_changes_nothing(write):
    fast = accelerate(layer := nn.Linear(12, 40), weights="int8")
    state, before = fast.state_dict(), from_its_state(fast, layer)
    for weight in (fast.weight, state["weight"]):
        with pytest.raises((InputError, ValueError, BufferError)):
            write(weight)
        assert torch.equal(weight, before.weight)
    assert_same(fast, before)


def test_data_can_be_swapped_out_and_back():
    fast = accelerate(layer := nn.Linear(12, 40, bias=False), frozen=True)
    kept, fast.weight.data = fast.weight.data, torch.ones(7, 12)
    assert_same(fast, lambda x: x.sum(1, keepdim=True).expand(-1, 7))
    fast.weight.data = kept
    assert_same(fast, layer)
    (other := nn.Linear(12, 40, bias=False)).weight.data = fast.weight.data
    assert_same(other, layer)


HANDLES = {
    "itself": lambda layer: layer.weight,
    "data": lambda layer: layer.weight.data,
    "state": lambda layer: layer.state_dict()["weight"],
}


def alias(t):
    plain = torch.empty(0)
    plain.data = t
    return plain


def assert_holds(fast, layer, weight, weights):
    assert_same(fast, from_its_state(fast, layer))
    torch.testing.assert_close(fast.weight.clone(), kernels.pack(weight, weights).unpack())


@pytest.mark.parametrize("weights", ["fp32", "int8"])
@pytest.mark.parametrize("handle", HANDLES)
@torch.no_grad()
def test_a_broadcast_reaches_it(handle, weights, monkeypatch):
    def receive(rank, t):
        group, gloo = distributed.ProcessGroup(store, rank, 2), distributed.ProcessGroupGloo(store, rank, 2)
        group._register_backend(torch.device("cpu"), distributed.ProcessGroup.BackendType.GLOO, gloo)
        group.broadcast(t, 0).wait()

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    fast, sent = accelerate(layer := nn.Linear(12, 40), weights=weights, frozen=True), torch.randn(40, 12)
    store = distributed.HashStore()
    fast(x := torch.randn(3, 12))
    with ThreadPoolExecutor(2) as ranks:
        list(ranks.map(receive, (0, 1), (sent, HANDLES[handle](fast))))
    assert_close(fast(x), x @ kernels.pack(sent, weights).unpack().T + layer.bias)
    assert_holds(fast, layer, sent, weights)


ALIASES = {
    "data": alias,
    "numpy": lambda t: torch.from_numpy(alias(t).numpy()),
    "dlpack": lambda t: torch.from_dlpack(torch.utils.dlpack.to_dlpack(t)),
    "storage": lambda t: torch.empty(0).set_(t.untyped_storage(), 0, t.shape),
}


@each_format
@pytest.mark.parametrize("handle", ["data", "state"])
@pytest.mark.parametrize("how", ALIASES)
@torch.no_grad()
def test_a_write_through_an_alias_takes_effect_and_its_memory_goes_with_it(how, handle, weights):
    fast, x = accelerate(layer := nn.Linear(12, 40), weights=weights, frozen=True), torch.randn(3, 12)
    other = ALIASES[how](HANDLES[handle](fast))
    for _ in range(2):
        fast(x)
        other.copy_(new := torch.randn(40, 12))
        assert_close(fast(x), x @ other.T + layer.bias)
        assert_holds(fast, layer, new, weights)
    other.copy_(new := torch.randn(40, 12))
    del other
    assert_holds(fast, layer, new, weights)
    assert loans.of(fast.weight.panels) is None


def test_a_storage_that_is_held_alone_still_reaches_it():
    fast = accelerate(layer := nn.Linear(12, 40), frozen=True)
    storage = fast.weight.data.untyped_storage()
    assert_same(fast, layer)
    storage.copy_((new := torch.randn(40, 12)).untyped_storage())
    assert_holds(fast, layer, new, "fp32")


def test_a_state_dict_that_is_only_read_costs_a_call_nothing(monkeypatch):
    fast = accelerate(layer := nn.Linear(12, 40), frozen=True)
    state = fast.state_dict()
    fast.load_state_dict(state), layer.load_state_dict(state)
    monkeypatch.setattr(loans, "unpacked", None)
    assert_same(fast, layer)


def test_nan_through_an_alias_of_int8_raises_at_the_next_use():
    fast = accelerate(layer := nn.Linear(12, 40), weights="int8")
    before, state = from_its_state(fast, layer), fast.state_dict()
    alias(state["weight"]).fill_(torch.nan)
    del state
    with pytest.raises(InputError, match="NaN"):
        fast(torch.randn(3, 12))
    assert_same(fast, before)


@pytest.mark.parametrize("weights", ["fp32", "int8"])
@torch.no_grad()
def test_it_follows_a_tensor_that_became_its_data(weights):
    fast = accelerate(model := block(), weights=weights, frozen=True)
    fast[0].weight.data += 1
    assert is_packed(fast)
    vector = nn.utils.parameters_to_vector(fast.parameters())
    for each in (fast, model):
        nn.utils.vector_to_parameters(vector, each.parameters())
    vector *= 1.5
    assert_same(fast, model)


@pytest.mark.parametrize(
    "use",
    [
        lambda w: torch.from_dlpack(torch.utils.dlpack.to_dlpack(w)).sum(),
        lambda w: w.untyped_storage().copy_(torch.ones(40, 12).untyped_storage()),
        lambda w: w.untyped_storage().clone(),
        lambda w: w.data_ptr(),
        lambda w: alias(w).sum(),
        lambda w: alias(w).mul_(3),
    ],
)
def test_its_address_is_refused(use):
    fast = accelerate(layer := nn.Linear(12, 40), frozen=True)
    for weight in (fast.weight, fast.weight.detach(), fast.weight[1:]):
        with pytest.raises(RuntimeError):
            use(weight)
    assert_same(fast, layer)


def test_a_fused_optimizer_steps_it():
    fast = accelerate(layer := nn.Linear(12, 40), frozen=True).requires_grad_()
    for each in (layer, fast):
        each.weight.grad = torch.ones(40, 12)
        torch.optim.AdamW([each.weight], lr=0.5, fused=True).step()
    assert_same(fast, layer)


@pytest.mark.parametrize("wrap", [parametrizations.weight_norm, lambda m: prune.l1_unstructured(m, "weight", 0.5)])
@pytest.mark.parametrize("early", [False, True])
def test_pruned_and_parametrised_layers(wrap, early):
    model = block()
    if early:
        wrap(model[0])
    fast = accelerate(model, frozen=True)
    if not early:
        wrap(model[0]), wrap(fast[0])
    assert_same(fast, model)
    with torch.no_grad():
        want = model(x := torch.randn(3, 12))
        scrambled(model)
        assert_close(fast(x), want)


@each_format
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_tied_decoder_holds_one_copy_frees_the_original_and_saves(family, weights, tmp_path):
    model = decoder(family, tie_word_embeddings=True)
    fast, like = accelerate(model, weights=weights, frozen=True), copy.deepcopy(model)
    memory = [weakref.ref(t.untyped_storage()) for t in (*model.parameters(), *model.buffers())]
    del model
    gc.collect()
    assert not any(each() is not None for each in memory)
    assert fast.lm_head.weight is fast.get_input_embeddings().weight
    assert [name for name, p in fast.named_parameters() if p.ndim == 2 and not isinstance(p, PackedWeight)] in (
        [],
        ["transformer.wpe.weight"],
    )
    fast.save_pretrained(tmp_path)
    like.load_state_dict(fast.state_dict())
    want = generated(fast)
    assert_close([generated(like), generated(AutoModelForCausalLM.from_pretrained(tmp_path))], [want, want])
    assert ridgeline.count(lambda: fast(IDS)).matmul_flops == ridgeline.count(lambda: like(IDS)).matmul_flops
    for outside in (-1, 99):
        with pytest.raises(IndexError):
            fast(torch.tensor([[outside]]))


@each_format
def test_a_state_dict_saves_as_plain_tensors_and_its_memory_goes_with_it(weights):
    fast = accelerate(model := block(), weights=weights, frozen=True)
    torch.save(state := fast.state_dict(), file := io.BytesIO())
    want = kernels.pack(model[0].weight, weights).unpack()
    for loaded in (torch.load(io.BytesIO(file.getvalue())), safetensors.torch.load(safetensors.torch.save(state))):
        assert type(loaded["0.weight"]) is torch.Tensor and torch.equal(loaded["0.weight"], want)
    assert state["0.weight"].tolist() == state["0.weight"].numpy().tolist() == want.tolist()
    gc.collect()  # torch 2.6's pickler is part of a cycle, and holds what it saved
    lent = weakref.ref(state["0.weight"].untyped_storage())
    del state
    assert lent() is None and is_packed(fast)


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: accelerate(m, weights="int8")]
)
def test_a_copy_is_packed_and_independent(clone):
    fast = accelerate(model := block(), weights="int8")
    copied, want = clone(fast), from_its_state(fast, model)
    fast[0].weight.zero_()
    assert_same(copied, want)
    assert is_packed(copied) and copied[0].weight.panels.dtype == torch.int8


def test_conversions():
    fast = accelerate(model := block(), frozen=True)
    assert_same(fast.float().cpu().to("cpu").share_memory(), model)
    assert is_packed(fast)
    with says_once("float64"):
        assert_same(fast.double(), model.double(), torch.randn(3, 12).double())
    assert_same(fast.float(), model.float())


def test_it_may_be_made_in_inference_mode_and_needs_no_no_grad():
    with torch.inference_mode():
        fast = accelerate(model := block(), frozen=True)
        want = model(x := torch.randn(3, 12))
    assert_close(fast(x.clone()), want)
    fast.load_state_dict((other := block()).state_dict())
    assert_same(fast, other)


def test_a_fallback_uses_the_rounded_weights():
    fast, x = accelerate(model := block(), weights="int8"), torch.randn(3, 12, requires_grad=True)
    rounded = from_its_state(fast, model)
    with says_once("gradients"):
        assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (fast, rounded)))
    assert_same(torch.vmap(fast), rounded, torch.randn(2, 3, 12))


def test_int8_leaves_a_weight_with_infinity_unrounded():
    layer = nn.Linear(12, 5)
    layer.weight.data[1, 1] = torch.inf
    with says_once("NaN or infinity"):
        assert_same(accelerate(layer, weights="int8"), layer)


@pytest.mark.parametrize("batch_first", [False, True])
def test_layers_whose_weights_torch_reads_directly(batch_first):
    model = scrambled(nn.TransformerEncoderLayer(12, 2, 20, batch_first=batch_first))
    fast = accelerate(model, weights="int8")
    assert_same(fast, from_its_state(fast, model), torch.randn(4, 4, 12))
    assert isinstance(fast.linear1.weight, PackedWeight) != batch_first


def test_a_recurrent_layer_has_its_own_list_of_weights():
    fast, x = accelerate(model := nn.LSTM(12, 5), frozen=True), torch.randn(3, 12)
    want = model(x)
    scrambled(model)
    assert_close(fast(x), want)


@torch.no_grad()
def test_it_compiles_whole_and_follows_its_own_weights():
    fast = accelerate(model := decoder("gpt2", tie_word_embeddings=True, use_cache=False), weights="int8")
    compiled = torch.compile(fast, fullgraph=True, backend="aot_eager")
    for handle in (lambda w: w, lambda w: alias(w.data), lambda w: w):
        handle(fast.lm_head.weight)[5] += 1
        assert_close(compiled(IDS).logits, from_its_state(fast, model)(IDS).logits)
    assert ops_of(lambda: compiled(IDS))["ridgeline::linear"] == ops_of(lambda: fast(IDS))["ridgeline::linear"]
    torch.compiler.reset()


@torch.no_grad()
def test_it_follows_an_alias_between_compiled_graphs():
    fast, x = accelerate(layer := nn.Linear(12, 40), frozen=True), torch.randn(3, 12)
    other = alias(fast.weight.data)

    def step(x):  # dynamo passes over this frame, and would compile those that it calls
        return x @ fast.weight.packed().unpack().T + fast.bias

    torch._dynamo.eval_frame.skip_code(step.__code__)
    for _ in range(2):
        other *= 2
        assert_close(torch.compile(step, backend="eager")(x), x @ other.T + layer.bias)
    torch.compiler.reset()


def test_tensors_can_be_made_after_its_kind():
    weight = accelerate(nn.Linear(12, 40), frozen=True).weight
    for made in (weight.new([1, 1]), weight.new_tensor([1, 1]), weight.new_ones(2)):
        torch.testing.assert_close(made, torch.ones(2))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@torch.no_grad()
def test_it_exports_and_refuses_a_trace():
    fast, x = accelerate(model := block(), weights="int8"), torch.randn(3, 12)
    with nullcontext() if has_torch("2.7") else pytest.raises(Exception, match=r"needs torch 2\.7"):
        assert_same(torch.export.export(fast, (x,)).module(), from_its_state(fast, model))
    with pytest.raises(InputError, match="into the original"):
        torch.jit.trace(fast, x)


def test_mistakes_are_named():
    with pytest.raises(InputError, match="Leave out frozen=False"):
        accelerate(block(), weights="int8", frozen=False)
    with pytest.raises(InputError, match="True or False"):
        accelerate(block(), frozen="no")


@pytest.mark.parametrize("weights", ["fp32", "bf16", "int8"])
def test_a_frozen_twin_is_forecast_as_the_plain_model(weights):
    model, x = nn.Sequential(nn.Linear(256, 512), nn.Linear(512, 256)).eval(), torch.randn(4, 256)
    twin = ridgeline.accelerate(model, weights=weights, frozen=True)
    with torch.no_grad():
        before = twin(x)
        plain, found = (ridgeline.predict(lambda m=m: m(m(x)), hardware="L4", launch="graph") for m in (model, twin))
        assert torch.equal(twin(x), before)
    assert (found.flops, found.bytes, found.peak_memory_bytes) == (plain.flops, plain.bytes, plain.peak_memory_bytes)
    assert found.time_s == pytest.approx(plain.time_s)
