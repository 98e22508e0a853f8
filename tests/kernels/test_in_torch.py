"""The kernels under autograd, transforms, threads, torch.compile and the profiler."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import PAPER_CPU, require
from torch.autograd import forward_ad

import ridgeline
from ridgeline import kernels
from ridgeline.errors import InputError
from ridgeline.roofline import live

from .cases import CASES, assert_close, each_kernel, randn, threads


def gradients(function, inputs, wanted):
    inputs = [t.clone().requires_grad_(at in wanted) for at, t in enumerate(inputs)]
    out = function(*inputs)
    return torch.autograd.grad(out, [inputs[at] for at in wanted], randn(*out.shape, seed=7).to(out.dtype))


@each_kernel
def test_gradients_of_all_inputs_and_of_each_alone(case):
    inputs, places = case.inputs(), range(len(case.shapes))
    for wanted in (places, *([at] for at in places)):
        wants = gradients(case.theirs, [t.double() for t in inputs], wanted)
        for got, want in zip(gradients(case.ours, inputs, wanted), wants, strict=True):
            assert_close(got, want)


@each_kernel
def test_gradients_of_an_empty_batch(case):
    inputs = [t[:0] if t.ndim == 4 or at == 0 or case.op == "add_relu" else t for at, t in enumerate(case.inputs())]
    for got, t in zip(gradients(case.ours, inputs, range(len(inputs))), inputs, strict=True):
        assert torch.equal(got, torch.zeros_like(t))


@each_kernel
def test_autocast_changes_neither_pass(case):
    (want,) = gradients(case.ours, case.inputs(), [0])
    with torch.autocast("cpu"):
        assert_close(case.ours(*case.inputs()), case.expected(case.inputs()))
        assert_close(*gradients(case.ours, case.inputs(), [0]), want)


@pytest.mark.parametrize("dtype", ["bf16", "int8"])
def test_the_gradient_goes_through_the_rounded_weight(dtype):
    packed, x = kernels.pack(randn(19, 7), dtype), randn(3, 7)
    want = gradients(lambda x: x @ packed.unpack().double().T, [x.double()], [0])
    assert_close(*gradients(lambda x: kernels.linear(x, packed), [x], [0]), *want)


def test_a_second_derivative_with_one_tensor_given_twice():
    def second(multiply, x):
        (first,) = torch.autograd.grad(multiply(x.requires_grad_(), x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.sum(), x)[0]

    assert_close(second(kernels.matmul, randn(5, 5)), second(torch.matmul, randn(5, 5).double()), atol=1e-4)


@pytest.mark.parametrize("case", [case for case in CASES if case.op != "attention"], ids=lambda case: case.op)
def test_forward_mode_keeps_its_tangents(case):
    inputs, tangents = tuple(case.inputs()), tuple(case.inputs(seed=5))
    want = torch.func.jvp(case.theirs, inputs, tangents)[1]
    assert_close(torch.func.jvp(case.ours, inputs, tangents)[1], want)
    with forward_ad.dual_level():
        got = case.ours(*map(forward_ad.make_dual, inputs, tangents))
        assert_close(forward_ad.unpack_dual(got).tangent, want)


def test_attention_refuses_forward_mode_as_torchs_does():
    q = randn(1, 2, 3, 4)
    with pytest.raises(NotImplementedError, match="forward AD"):
        torch.func.jvp(lambda q: kernels.attention(q, q, q), (q,), (q,))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@each_kernel
def test_vmap_and_grad(case):
    def each_gradient(function):
        return torch.vmap(torch.func.grad(lambda *inputs: function(*inputs).square().sum()))(*batch)

    batch = [torch.stack(pair) for pair in zip(case.inputs(), case.inputs(seed=5), strict=True)]
    assert_close(each_gradient(case.ours), each_gradient(case.theirs), atol=1e-4)


def test_out_records_no_gradients_and_autograd_knows_it_was_written():
    x, out = randn(3, 4).requires_grad_(), torch.ones(3, 4)
    with pytest.raises(InputError, match="can't record gradients"):
        kernels.gelu(x, out=out)
    with pytest.raises(InputError, match="can't record gradients"):
        torch.func.jvp(lambda x: kernels.gelu(x, out=out), (x.detach(),), (out,))
    product = (x * out).sum()
    with torch.no_grad():
        kernels.gelu(x, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@each_kernel
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(case, mode):
    inputs, want = [torch.nn.Parameter(t) for t in case.inputs()], case.expected(case.inputs())
    with mode():
        got, out = case.ours(*inputs), case.ours(*case.inputs(), out=torch.empty(*want.shape, 2)[..., 0])
    assert not got.requires_grad
    assert_close(got, want)
    assert_close(out, want)


@each_kernel
def test_a_view_that_is_negated_lazily(case):
    inputs = [torch.complex(t, t).conj().imag for t in case.inputs()]
    assert all(t.is_neg() for t in inputs)
    assert_close(case.ours(*inputs), case.expected(inputs))


@pytest.mark.parametrize("count", [1, 3])
def test_several_python_threads_at_once(count):
    packed = kernels.pack(randn(96, 800))

    def block(seed):
        x = kernels.linear(randn(40 + 8 * seed, 800, seed=seed), packed)
        x = kernels.gelu(kernels.layernorm(kernels.matmul(x, randn(96, 256)), None, None))
        heads = x.view(1, -1, 4, 64).transpose(1, 2)
        x = kernels.softmax(kernels.attention(heads, heads, heads, True))
        return kernels.maxpool2d(kernels.add_relu(x, heads), 2)

    with threads(count), ThreadPoolExecutor(4) as pool:
        alone = [block(seed) for seed in range(8)]
        together = list(pool.map(block, list(range(8)) * 5))
    assert all(map(torch.equal, together, alone * 5))


def every_kernel(inputs):
    return [case.ours(*given) for case, given in zip(CASES, inputs, strict=True)]


@pytest.fixture
def compile_(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    yield torch.compile
    torch.compiler.reset()


def test_inductor_takes_every_kernel_in_one_graph(compile_):
    require("g++", "clang++")
    inputs = [case.inputs() for case in CASES]
    for case, given, got in zip(CASES, inputs, compile_(every_kernel, fullgraph=True)(inputs), strict=True):
        assert_close(got, case.expected(given))


def test_compiled_gradients(compile_):
    def loss_gradients(function):
        inputs = [[t.requires_grad_() for t in case.inputs()] for case in CASES]
        loss = sum(out.square().sum() for out in function(inputs))
        return torch.autograd.grad(loss, [t for given in inputs for t in given])

    compiled = compile_(every_kernel, fullgraph=True, backend="aot_eager")
    for got, want in zip(loss_gradients(compiled), loss_gradients(every_kernel), strict=True):
        assert_close(got, want, atol=1e-4)


def test_one_graph_serves_changing_sizes_and_fills_out(compile_):
    def block(x, out):
        x = kernels.layernorm(kernels.linear(x, packed), None, None, 1e-3)
        kernels.softmax(kernels.maxpool2d(kernels.attention(x, x, x, True, 0.5), 2), out=out)

    packed, compiled = kernels.pack(randn(8, 7), "int8"), compile_(block, fullgraph=True, backend="aot_eager")
    for T, stance in ((4, "default"), (6, "default"), (18, "fail_on_recompile")):
        x, got, want = randn(2, 3, T, 7), torch.empty(2, 3, T // 2, 4), torch.empty(2, 3, T // 2, 4)
        with torch.compiler.set_stance(stance):
            compiled(x, got)
        block(x, want)
        assert torch.equal(got, want)


def test_packing_in_a_compiled_function_is_quiet(compile_, capfd):
    x, weight = randn(3, 7), randn(5, 7)
    compiled = compile_(lambda x, weight: kernels.linear(x, kernels.pack(weight)), backend="eager")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        assert_close(compiled(x, weight), x.double() @ weight.double().T)
    assert [str(warning.message) for warning in caught if warning.category is UserWarning] == []
    assert capfd.readouterr().err == ""


def test_eager_use_never_imports_dynamo():
    code = """
import sys, torch
from ridgeline import kernels
kernels.linear(torch.ones(2, 3), kernels.pack(torch.ones(4, 3)))
print("torch._dynamo" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


PAIRS = 2 * 4 * (9 * 10 // 2)  # that the causal mask leaves
# matmul FLOPs, other FLOPs, and floats read and written, for the shapes in CASES
WORK = {
    "matmul": (2 * 5 * 7 * 3, 0, 35 + 21 + 15),
    "linear": (2 * 10 * 7 * 11, 110, 70 + 77 + 11 + 110),
    "attention": (4 * PAIRS * 8, 5 * PAIRS, 2 * 576 + 2 * 288),
    "softmax": (0, 5 * 35, 2 * 35),
    "layernorm": (0, 7 * 35, 2 * 35 + 2 * 7),
    "rmsnorm": (0, 4 * 35, 2 * 35 + 7),
    "rotary": (0, 3 * 180, 2 * 180 + 2 * 30),
    "gelu": (0, 5 * 35, 2 * 35),
    "add_relu": (0, 2 * 35, 3 * 35),
    "maxpool2d": (0, 4 * 36, 4 * 36 + 36),
}


@each_kernel
def test_count_gives_the_closed_form(case):
    inputs, (products, others, floats) = case.inputs(), WORK[case.op]
    work = ridgeline.count(lambda: case.ours(*inputs))
    assert (work.matmul_flops, work.flops, work.bytes) == (products, products + others, 4 * floats)


def test_profile_has_a_row_for_each_kernel(monkeypatch):
    monkeypatch.setattr(live, "BUDGET_S", 0)
    monkeypatch.setattr(live, "BLOCK_S", 0.01)
    monkeypatch.setattr("ridgeline.hardware.local.measure", lambda *_: PAPER_CPU)
    inputs = [case.inputs() for case in CASES]
    rows = ridgeline.profile(lambda: every_kernel(inputs)).rows
    seen = {row.op: (row.calls, row.flops) for row in rows if row.flops}
    assert seen == {f"ridgeline::{op}": (1, products + others) for op, (products, others, _) in WORK.items()}
