"""An op is its folder: nothing outside it is edited to add one."""

import importlib
import json
import subprocess
import sys

import pytest
import torch
from support import require_nvrtc

from ridgeline import cost
from ridgeline.cost.registry import RULES
from ridgeline.kernels import ops, rungs
from ridgeline.ladder import climb, problems, starter
from ridgeline.ladder.gpu import counted

FILES = {
    "__init__.py": """
from ridgeline.cost.rules import own
from ridgeline.kernels.folders import Problem

ROW_SCALE = Problem(
    aliases=("scaling",),
    formula="y[R,C] = x * weight[C]",
    arrays=lambda R, C: {"x": (R, C), "weight": (C,), "y": (R, C)},
    min_tolerance=1e-5,
    starter="torch.mul(x, weight, out=y)",
    default=(3, 5),
    rungs={"scalar.c": "two loops"},
    gpu_rungs={"scalar.cu": "a float for each thread"},
    gpu_shape=(16384, 4096),
    emulator_shape=(3, 37),
)
own.per_element("pointwise", "ridgeline::row_scale", flops=1)
""",
    "kernel.py": """
import numpy as np
import torch

from ridgeline.kernels import checks, rungs
from ridgeline.kernels.contenders import Contenders, top_rung
from ridgeline.kernels.dispatch import Kernel


def _run(x, weight, out):
    x, weight = checks.dense(x), checks.dense(weight)
    scale = rungs.function("row_scale/scalar.c", "row_scale")
    scale(out.data_ptr(), x.data_ptr(), weight.data_ptr(), *x.shape, torch.get_num_threads())


_KERNEL = Kernel("row_scale", "Tensor x, Tensor weight", _run, torch.mul)


def row_scale(x, weight, *, out=None):
    checks.floats("row_scale", "x", x, ("R", "C"))
    checks.shaped("row_scale", "weight", weight, x.shape[1:])
    return _KERNEL(x.shape, out, (x, weight))


ROW_SCALE = Contenders(
    reference=torch.mul,
    torch=lambda out, x, weight: torch.mul(x, weight, out=out),
    numpy=lambda out, x, weight: np.multiply(x, weight, out=out),
    top=top_rung("operator", "the same, through torch", row_scale),
)
""",
    "scalar.c": """// Rung "scalar": the definition.
#include <stdint.h>

void row_scale(float *y, const float *x, const float *weight, int64_t R, int64_t C, int threads) {
    for (int64_t i = 0; i < R * C; i++) y[i] = x[i] * weight[i % C];
}
""",
    "scalar.cu": """// Rung "a thread each": the definition.
//
// launch: row_scale<<<cdiv(R * C, 64), 64>>>
__global__ void row_scale(float* y, const float* x, const float* weight, int R, int C) {
    const int i = blockIdx.x * 64 + threadIdx.x;
    if (i < R * C) y[i] = x[i] * weight[i % C];
}
""",
}


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("ops") / "row_scale").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ops, "__path__", [*ops.__path__, str(folder.parent)])
        patch.setattr(ops, "PROBLEMS", ops.discover())
        yield problems.find("Scaling")


def test_a_new_folder_is_listed_and_costed(problem):
    assert (problem.name, problems.parse_shape(problem, "7")) == ("row-scale", (7, 7))
    assert "row-scale" in problems.names(on_gpu=True)
    assert cost.lookup("ridgeline::row_scale").family == "pointwise"


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("name", ["mine.c", "mine.py"])
def test_a_new_folder_has_a_whole_ladder(problem, name, tmp_path):
    starter.write(problem, tmp_path / name)
    ladder = climb.climb(problem, (3, 5), 1, tmp_path / name).ladder
    assert {rung.name: rung.status for rung in ladder.rungs} == dict.fromkeys(
        ["scalar", "operator", name, "PyTorch", "NumPy"], "ok"
    )
    assert (ladder.flops, ladder.bytes, ladder.tolerance) == (15, 4 * (15 + 5 + 15), 1e-5)


def test_a_new_folder_has_a_gpu_ladder(problem, tmp_path):
    require_nvrtc()
    starter.write(problem, tmp_path / "mine.cu", for_gpu=True)
    ladder, _ = counted.climb(problem, problem.emulator_shape, tmp_path / "mine.cu", 1, "asked")
    assert [(rung.name, rung.status) for rung in ladder.rungs] == [("a thread each", "ok"), ("mine.cu", "ok")]
    assert ladder.flops == 3 * 37


def test_a_rung_whose_parameters_have_other_names_is_never_called(problem):
    """The top rung's C takes a count of elements, which no ladder passes."""
    with pytest.raises(TypeError, match="Nothing fills the C's parameter 'count'"):
        climb.c_call(rungs.function("gelu/fused.c", "gelu"), problem, (3, 5), [torch.ones(1)] * 2, torch.ones(1))


def test_a_users_rule_outlasts_a_folder_that_loads_later(monkeypatch):
    monkeypatch.delitem(RULES, "ridgeline::softmax")
    cost.rule("ridgeline::softmax")(lambda x: None)
    importlib.reload(ops.softmax)
    assert cost.lookup("ridgeline::softmax").family == "custom"


def test_a_trace_of_our_operators_and_a_mistyped_op_need_no_torch(tmp_path):
    arguments = {"Input Dims": [[4, 8], [4, 8]], "Input type": ["float", "float"], "Concrete Inputs": ["", ""]}
    event = {"ph": "X", "cat": "cpu_op", "name": "ridgeline::softmax", "pid": 1, "tid": 1, "ts": 0, "dur": 9}
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": [event | {"args": arguments}]}))
    code = """
import sys, ridgeline
print(sum(row.flops or 0 for row in ridgeline.load(sys.argv[1], hardware="H100 SXM").rows))
from ridgeline.cli import main
sys.argv[1:] = "ladder", "sofmax"
try:
    main()
except SystemExit as leaving:
    print(leaving.code, "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "trace.json"], capture_output=True, text=True)
    assert done.stdout.split() == [str(5 * 32), "2", "False"], done.stderr
