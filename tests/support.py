"""Helpers that tests in several folders share."""

import importlib.metadata
import importlib.util
import os
import shutil
from pathlib import Path

import pytest
from packaging.version import Version

from ridgeline.emulator.cuda import toolkit
from ridgeline.errors import InputError
from ridgeline.kernels import ops
from ridgeline.records import Hardware

OPS = Path(ops.__file__).parent
CPU_OPS = [name for name, problem in ops.PROBLEMS.items() if not problem.gpu_only]
GPU_OPS = [name for name, problem in ops.PROBLEMS.items() if problem.gpu_rungs]
FIXTURES = Path(__file__).parent / "fixtures"
SHARED = Path(__file__).parents[2] / "shared/data"
KIB, MIB = 2**10, 2**20

# Round figures, so that a floor can be worked out on paper.
PAPER_CPU = Hardware(
    name="Paper CPU",
    kind="cpu",
    threads=2,
    peak_flops={"fp32": 100e9, "bf16": 400e9},
    bandwidth={"L1": 400e9, "L2": 200e9, "L3": 50e9, "DRAM": 10e9},
    capacity_bytes={"L1": 32 * KIB, "L2": MIB, "L3": 8 * MIB},
)


def missing(reason):
    """A user may lack an optional tool. CI may not."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(*names):
    return next(filter(None, map(shutil.which, names)), None) or missing(f"needs {names[0]} on PATH")


def require_extra(module, extra):
    if not importlib.util.find_spec(module):
        missing(f"needs the {extra} extra: pip install '.[{extra}]'")


def require_nvrtc():
    try:
        toolkit.versions()
    except InputError as error:
        missing(str(error))


def has_torch(version):
    return Version(importlib.metadata.version("torch")).release >= Version(version).release


def needs_torch(version, what):
    """Marks a test of something that torch itself couldn't do before."""
    return pytest.mark.skipif(not has_torch(version), reason=f"{what} needs torch {version}")


def require_transformers(version, what):
    """CI too may skip this, since it can't have every version."""
    from ridgeline.workloads.transformers_version import INSTALLED

    if tuple(map(int, version.split("."))) > INSTALLED:
        pytest.skip(f"needs transformers {version}, for {what}")


def require_model(model_type):
    import transformers

    if model_type not in transformers.CONFIG_MAPPING:
        pytest.skip(f"transformers {transformers.__version__} has no {model_type}")


def shared(name):
    """Real data, which isn't ours to commit."""
    if not (SHARED / name).exists():
        pytest.skip(f"needs {name} in ../shared/data")
    return SHARED / name


def calls_of(fn):
    from ridgeline.capture.profiler import Capture
    from ridgeline.cost.calls import find_calls

    capture = Capture()
    with capture.running(), capture.step():
        fn()
    return find_calls(capture.steps()[0])


def paper_profile(fn, hardware=PAPER_CPU, time_s=lambda item: 4 * item.floor.time_s if item.floor else 1e-3, **seen):
    """A profile of real ops with times that the test chooses, so that no assertion depends on a clock."""
    from collections import defaultdict

    from ridgeline.records import Samples
    from ridgeline.roofline.assemble import assemble
    from ridgeline.roofline.attribution import score

    scored = score(calls_of(fn), hardware)
    for item in scored:
        item.time_s = time_s(item)
    wall = Samples([sum(item.time_s for item in scored)])
    return assemble("paper", scored, defaultdict(lambda: Samples([])), wall, hardware, **seen)
