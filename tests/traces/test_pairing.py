"""A live profile against the trace that a plain torch.profiler exports of the same step."""

import json
from collections import Counter, defaultdict
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import transformers
from kineto import N, Trace, noted
from support import has_torch, paper_profile
from torch import func, nn, optim
from torch.nn.attention import bias, flex_attention
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import ridgeline
from ridgeline.cost.calls import find_calls
from ridgeline.cost.device_work import launching
from ridgeline.diffing.comparison import compare
from ridgeline.records import BETWEEN_OPS, Kernel, Op, Tensor

pytestmark = pytest.mark.filterwarnings("ignore")


def inference(model, *inputs, mode=torch.no_grad, **named):
    model.eval()
    return mode()(lambda: model(*inputs, **named))


def training(model, *inputs, optimizer=optim.AdamW, run=lambda model, *inputs: model(*inputs), passes=1):
    stepper = optimizer(model.parameters(), lr=1e-3)

    def step():
        out = run(model, *inputs)
        loss = (out if isinstance(out, torch.Tensor) else out[0]).float().square().mean()
        for left in reversed(range(passes)):
            loss.backward(retain_graph=bool(left))
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        stepper.step()
        stepper.zero_grad()

    return step


def tokens(width=16):
    return torch.randn(2, 6, width)


def mlp():
    return nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.LayerNorm(24), nn.Dropout(), nn.Linear(24, 3))


def encoder(dropout=0.0):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, dropout, batch_first=True), 2)


def convolutions():
    layers = nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2), nn.ConvTranspose2d(8, 4, 2)
    return nn.Sequential(*layers, nn.Conv2d(4, 4, 3, groups=4), nn.Upsample(scale_factor=2), nn.AdaptiveAvgPool2d(1))


class Attention(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.qkv, self.dropout = nn.Linear(16, 48), dropout

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        return (
            F.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout, is_causal=True).transpose(1, 2).flatten(2)
        )


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 8), nn.Linear(8, 16)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


@torch.library.custom_op("pairing::mixed", mutates_args=())
def mixed(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return (x @ weight).exp()


@torch.library.custom_op("pairing::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x.sin().cos()


class Halved(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x / 2)
    backward = staticmethod(lambda context, grad: grad / 2)


def annotated(model, x):
    with torch.profiler.record_function("mine::scope"):
        return Halved.apply(model(x))


def autocast(model, *inputs):
    with torch.autocast("cpu", torch.bfloat16):
        return model(*inputs)


def penalised(model, x):
    torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].norm().backward()


def checkpointed(**options):
    return partial(checkpoint, **({"use_reentrant": False} | options))


def frozen(model):
    model[-1].requires_grad_(False)
    return model


def per_sample_gradients(model, x):
    weights = {name: weight.detach() for name, weight in model.eval().named_parameters()}
    gradient = func.grad(lambda w, sample: func.functional_call(model, w, (sample,)).sum())
    return lambda: func.vmap(gradient, (None, 0))(weights, x)


def language_model(kind, **sizes):
    sizes |= {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **sizes))


def llama():
    return language_model("llama", intermediate_size=24, num_key_value_heads=1)


UPLOAD = "Memcpy HtoD (Pageable -> Device)"
IDS = torch.arange(10).view(2, 5)
KEEP_PRODUCTS = partial(
    create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default, torch.ops.aten.gelu.default]
)
KEEP_SUMS = partial(create_selective_checkpoint_contexts, [torch.ops.aten.add.Tensor])  # which save nothing
STEPS = {
    "mlp": lambda: inference(mlp(), tokens(), mode=torch.inference_mode),
    "AdamW": lambda: training(mlp(), tokens()),
    "foreach Adam": lambda: training(mlp(), tokens(), optimizer=partial(optim.Adam, foreach=True)),
    "fused AdamW": lambda: training(mlp(), tokens(), optimizer=partial(optim.AdamW, fused=True)),
    "Rprop": lambda: training(mlp(), tokens(), optimizer=optim.Rprop),
    "fused attention": lambda: training(Attention(0.0), tokens()),
    "unfused attention": lambda: training(nn.Sequential(Attention(0.1), Attention(0.1)), tokens()),
    "two backward passes": lambda: training(Attention(0.1), tokens(), passes=2),
    "multi-head attention": lambda: inference(nn.MultiheadAttention(16, 2), tokens(), tokens(), tokens()),
    "fused encoder": lambda: inference(encoder(), tokens()),
    "encoder": lambda: training(encoder(0.1), tokens(), optimizer=optim.SGD),
    "LSTM": lambda: training(nn.LSTM(16, 8, 2, bidirectional=True), tokens()),
    "GRU": lambda: training(nn.GRU(16, 8), tokens(), optimizer=optim.RMSprop),
    "convolutions": lambda: training(convolutions(), torch.randn(2, 3, 17, 17)),
    "autocast": lambda: training(encoder(0.1), tokens(), run=autocast),
    "checkpoint": lambda: training(nn.Sequential(Attention(0.1), *mlp()), tokens(), run=checkpointed()),
    "checkpoint, frozen": lambda: training(frozen(mlp()), tokens(), run=checkpointed()),
    "checkpoint, selective": lambda: training(mlp(), tokens(), run=checkpointed(context_fn=KEEP_PRODUCTS)),
    "checkpoint, selective sums": lambda: training(
        nn.Sequential(Residual(), *mlp()), tokens(), run=checkpointed(context_fn=KEEP_SUMS)
    ),
    "checkpoint, reentrant": lambda: training(
        Attention(0.1), tokens().requires_grad_(), run=checkpointed(use_reentrant=True)
    ),
    "vmap": lambda: partial(func.vmap(mlp().eval()), tokens()),
    "per-sample gradients": lambda: per_sample_gradients(mlp(), tokens()),
    "jacobian": lambda: partial(torch.autograd.functional.jacobian, mlp(), torch.randn(16), vectorize=True),
    "custom ops": lambda: partial(lambda x, weight: opaque(mixed(x, weight)), tokens(), torch.randn(16, 4)),
    "custom scopes": lambda: training(mlp(), tokens(), run=annotated),
    "GPT-2": lambda: training(language_model("gpt2"), IDS, optimizer=optim.SGD),
    "gradient penalty": lambda: partial(penalised, Attention(0.1), tokens().requires_grad_()),
    "TorchScript": lambda: inference(torch.jit.script(Residual()), tokens()),
}


def exported(step, folder, **options):
    with torch.profiler.profile(record_shapes=True, **options) as profiler:
        step()
    profiler.export_chrome_trace(str(folder / "trace.json"))
    return ridgeline.load(folder / "trace.json", hardware="L4")


def identity(row):
    return row.op, row.phase, str(row.shapes), row.dtype, row.flops is None


def figures(profile):
    found = defaultdict(Counter)
    for row in profile.rows:
        if row.op != BETWEEN_OPS:
            found[identity(row)].update(calls=row.calls, flops=row.flops or 0, bytes=row.bytes or 0)
    return dict(found)


def modules(profile):
    """What each one ran. A trace names it by its class, and a live run by its attribute."""
    found = defaultdict(Counter)
    for row in profile.rows:
        for layer in row.layers if row.op != BETWEEN_OPS else ():
            found[layer.module][identity(row)] += layer.calls
    return sorted(sorted(ran.items(), key=str) for ran in found.values())


def recomputed(profile):
    ops = ("aten::gelu", "aten::relu", "aten::add")
    return {key: found for key, found in figures(profile).items() if key[0] in ops and key[1] == "backward"}


def assert_lined_up(old, new):
    changes = compare(old, new, 0.05, ("old", "new")).rows
    assert len(changes) > 2
    assert [change for change in changes if None in (change.old_s, change.new_s)] == []


def warmed(step):
    for _ in range(3):  # an optimizer makes its state, and TorchScript its plan
        step()
    return step


@pytest.mark.parametrize("name", STEPS)
def test_rows_pair(name, tmp_path):
    step = warmed(STEPS[name]())
    live, trace = paper_profile(step), exported(step, tmp_path, with_stack=True)
    is_left_out = name == "custom ops" and has_torch("2.14")
    assert noted(trace, "custom_op") == is_left_out
    if is_left_out:
        assert trace.matmul_flops == live.matmul_flops
        pytest.skip("torch 2.14 leaves a custom_op out of the traces that it exports, and shows only its parts")
    if "selective" in name and not has_torch("2.10"):
        assert trace.matmul_flops == live.matmul_flops
        assert recomputed(trace) == recomputed(live)
        pytest.skip("before torch 2.10, a trace shows the parts of an op that ran under a dispatch mode")
    assert figures(trace) == figures(live)
    assert name == "TorchScript" or modules(trace) == modules(live)
    assert_lined_up(live, trace)


@pytest.mark.parametrize("options", [{}, {"with_modules": True}])
def test_rows_pair_without_stacks(options, tmp_path):
    step = warmed(STEPS["encoder"]())
    live, trace = paper_profile(step), exported(step, tmp_path, **options)
    assert figures(trace) == figures(live)
    assert_lined_up(trace, live)
    assert_lined_up(trace, exported(step, tmp_path, with_stack=True))


def test_saved_files_line_up(tmp_path, cli):
    step = warmed(STEPS["unfused attention"]())
    with ridgeline.record() as run:
        step()
    run.profile.save(tmp_path / "live.json")
    assert figures(exported(step, tmp_path)) == figures(run.profile)
    changes = json.loads(cli("diff", "live.json", "trace.json", "--json").stdout)["rows"]
    assert not {change["status"] for change in changes} & {"appeared", "vanished"}
    assert ("aten::scaled_dot_product_attention", "*") in {(change["op"], change["module"]) for change in changes}


def test_each_backward_pass_through_unfused_attention_counts():
    once, twice = (ridgeline.count(training(Attention(0.1), tokens(), passes=passes)) for passes in (1, 2))
    projection, attention = 2 * 12 * 16 * 48, 4 * 21 * 4 * 8  # 4 heads in all, each with 21 causal pairs
    assert twice.matmul_flops - once.matmul_flops == projection + 2 * attention


def test_a_list_that_the_trace_drops_is_unknown_and_still_lines_up(tmp_path):
    deep = nn.Sequential(*(nn.Linear(16, 16) for _ in range(16)))
    step = warmed(training(deep, tokens(), optimizer=partial(optim.AdamW, fused=True)))
    live, trace = paper_profile(step), exported(step, tmp_path)
    known = {key: found for key, found in figures(trace).items() if not key[-1]}
    assert known.items() <= figures(live).items()
    assert "aten::_fused_adamw_" in {row.op for row in trace.rows if row.is_uncosted}
    assert_lined_up(live, trace)


def test_a_trace_can_t_see_that_two_operands_are_one_tensor(tmp_path):
    """Llama joins its rotary angles to themselves."""
    step = warmed(inference(llama(), IDS))
    live, trace = figures(paper_profile(step)), figures(exported(step, tmp_path))
    assert live.keys() == trace.keys()
    differing = [(key[0], trace[key] - live[key]) for key in live if trace[key] != live[key]]
    assert differing == [("aten::cat", {"bytes": 4 * 5 * 4})]


def test_a_trace_s_floor_holds_if_two_operands_are_one_tensor(tmp_path):
    x = torch.ones(64, 64)
    twice = exported(lambda: (x * x, torch.cat((x, x))), tmp_path)
    alone = exported(lambda: (x.neg(), x.repeat(2, 1)), tmp_path)
    floors = {row.short_op: row.floor_s for row in (*twice.rows, *alone.rows)}
    assert (floors["mul"], floors["cat"]) == (floors["neg"], floors["repeat"])
    assert noted(twice, "operands of cat and mul share memory")
    assert not noted(exported(lambda: (x * x.t(), x + x, torch.cat((x, x[1:]))), tmp_path), "share memory")


@pytest.mark.parametrize("transform", ["jvp", "jacfwd"])
def test_arithmetic_on_lazy_zeros_counts_the_same_in_both(transform, tmp_path):
    model, x = mlp().eval(), torch.randn(16)
    step = warmed(partial(func.jvp, model, (x,), (x + 1,)) if transform == "jvp" else partial(func.jacfwd(model), x))
    live, trace = (
        {key: found for key, found in figures(each).items() if found["bytes"]}
        for each in (paper_profile(step), exported(step, tmp_path))
    )
    assert trace == live


def test_lazy_zeros_are_neither_multiplied_nor_added(tmp_path):
    """The tangent of a * w is da * w + a * 0: one product, and a copy of it."""
    a, da, w = (torch.ones(100) for _ in range(3))
    step = warmed(partial(func.jvp, lambda a: a * w, (a,), (da,)))
    for work in (ridgeline.count(step), exported(step, tmp_path)):
        assert (work.flops, work.bytes) == (2 * 100, (3 + 3 + 2) * a.nbytes)


@pytest.mark.parametrize("dropout", [0.0, 0.1], ids=["fused", "unfused"])
def test_a_causal_bias_counts_only_its_unmasked_part(dropout, tmp_path):
    q, kv = torch.randn(1, 2, 4, 8, requires_grad=True), torch.randn(1, 2, 6, 8)
    causal, plain = bias.causal_lower_right(4, 6), torch.ones(4, 6, dtype=torch.bool)

    def step():
        for mask in (causal, plain):
            F.scaled_dot_product_attention(q, kv, kv, mask, dropout).sum().backward()

    pairs = 2 * (3 + 4 + 5 + 6) + 2 * 4 * 6
    assert exported(step, tmp_path).matmul_flops == ridgeline.count(step).matmul_flops == 3 * 4 * 8 * pairs


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_eager_flex_attention_is_unknown_since_a_trace_lacks_its_mask(mode, tmp_path):
    q = torch.randn(1, 2, 128, 16)
    mask = flex_attention.create_block_mask(lambda b, h, i, j: i >= j, None, None, 128, 128, device="cpu")
    trace = exported(warmed(mode()(lambda: flex_attention.flex_attention(q, q, q, block_mask=mask))), tmp_path)
    assert sum(row.time_s for row in trace.rows) == pytest.approx(trace.wall_s, rel=0.01)
    assert not trace.matmul_flops
    assert [row.op for row in trace.rows if row.is_uncosted] == ["higher_order::flex_attention"]
    assert any("block mask" in note for note in trace.notes)


def test_attention_written_by_hand_is_not_taken_for_flex_attention(tmp_path):
    q, kv = torch.randn(1, 2, 8, 4), torch.randn(1, 1, 8, 4)

    def step():
        k, v = kv.repeat_interleave(2, 1), kv.repeat_interleave(2, 1)
        scores = q @ k.mT
        return scores.logsumexp(-1), scores.softmax(-1) @ v

    assert exported(step, tmp_path).matmul_flops == 2 * 2 * 2 * 8 * 8 * 4


def test_a_gpu_s_rows_pair_too(tmp_path):
    """Kernels time each part there, so a linear layer gives way to its product."""
    trace, x = Trace(), Tensor((N, N), "bf16")
    trace.op("aten::linear", 0, 30, [N, N], [N, N])
    trace.mm(10)
    trace.run("aten::copy_", 300, [N, N], [N, N], kernel=UPLOAD, cat="gpu_memcpy", bytes=x.nbytes)
    product = Op("aten::mm", 0, 0, [x, x], kernels=[Kernel("gemm", 0, 2e-4)])
    upload = Op("aten::copy_", 0, 0, [x, x], kernels=[Kernel(UPLOAD, 3e-4, 1e-4)])
    step = Op("step", 0, 1, children=[Op("aten::linear", 0, 0, [x, x], [product]), upload])
    calls = launching(find_calls(step, on_gpu=True))
    expected = [("aten::copy_", "transfer", x.nbytes), ("aten::mm", "matmul", 3 * x.nbytes)]
    assert sorted((call.name, call.family, call.cost.bytes) for call in calls) == expected
    assert sorted((row.op, row.family, row.bytes) for row in trace.load(tmp_path).rows) == expected


def test_unfused_attention_s_backward_pass_is_one_call_on_autograd_s_thread_too(tmp_path):
    trace, q = Trace(), [1, 2, 64, 64]
    for at, number in ((100, 8), (200, 7)):  # first in the file, which says nothing of time
        node = {"Sequence number": number, "Fwd thread id": 1}
        trace.op("autograd::engine::evaluate_function: BmmBackward0", at, 30, tid=101, more=node)
        trace.run("aten::bmm", at + 5, q[1:], q[1:], tid=101)
    trace.op("aten::_scaled_dot_product_attention_math", 0, 50, q, q, q, "", "0.", "False", more={"Sequence number": 7})
    for at, number in ((5, 7), (25, 8)):
        trace.run("aten::bmm", at, q[1:], q[1:], more={"Sequence number": number})
    found = {row.phase: (row.calls, row.matmul_flops, round(row.time_s * 1e6)) for row in trace.load(tmp_path).rows}
    assert found == {"forward": (1, 8 * 64**3, 200), "backward": (1, 16 * 64**3, 200)}
