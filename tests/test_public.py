import subprocess
import sys

import pytest
from support import FIXTURES

import ridgeline


def test_every_public_name_resolves():
    assert all(callable(getattr(ridgeline, name)) for name in ridgeline.__all__)


@pytest.mark.parametrize(
    "imports",
    [
        "from ridgeline import kernels; import torch",
        "import torch, ridgeline.kernels",
        "import torch; from ridgeline import load, profile, kernels",
        "import ridgeline.traces; from ridgeline.kernels import matmul; import torch",
    ],
)
def test_importing_the_kernels_makes_them_operators(imports):
    code = f"{imports}; print(torch.ops.ridgeline.softmax, torch.ops.ridgeline.gelu)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "ridgeline.softmax ridgeline.gelu\n"


def test_work_is_frozen_and_adds():
    work = ridgeline.Work(flops=3, matmul_flops=2, bytes=5)
    assert sum([work, work]) == ridgeline.Work(6, 4, 10)
    with pytest.raises(AttributeError):
        work.flops = 0


def test_reading_and_rendering_a_profile_needs_no_torch(tmp_path):
    code = "import sys, ridgeline.cli; ridgeline.load(sys.argv[1]).save(sys.argv[2]); print('torch' in sys.modules)"
    arguments = [sys.executable, "-c", code, FIXTURES / "profile-1.json", tmp_path / "report.html"]
    assert subprocess.check_output(arguments, text=True).strip() == "False"
