"""Measuring and caching this machine's policies. Nothing here depends on which backend wins."""

import csv
import json
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from ridgeline import accelerate, store
from ridgeline.cli import app
from ridgeline.errors import RidgelineWarning
from ridgeline.hardware import interference
from ridgeline.hardware.library import using_threads
from ridgeline.inference import policies, sweeps
from ridgeline.inference.backends import BACKENDS
from ridgeline.routing.timings import Reading

from .layers import assert_same, block, routed, says_once

pytestmark = pytest.mark.parametrize("backend", [None], indirect=True)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty cache of policies and a small grid, on a machine that seems idle. The built kernels are kept."""
    monkeypatch.setattr(
        store, "cache_dir", lambda name, real=store.cache_dir: tmp_path if name == "policies" else real(name)
    )
    monkeypatch.setattr(interference.Watch, "busy", lambda *_: False)
    grid = {
        "ROWS": (1, 4, 16),
        "WEIGHTS": ((16, 16), (64, 8)),
        "ELEMENTS": (64, 256, 2048),
        "MAX_LAYERS": 2,
        "PASS_S": 0,
    }
    for name, value in grid.items():
        monkeypatch.setattr(sweeps, name, value)
    return tmp_path


@pytest.fixture
def swept(monkeypatch):
    """The ops that were measured, with made-up times by which packed wins."""

    def sweep(op):
        ops.append(op)
        times = {"packed": 1, "torch": 2}.items()
        return sweeps.Sweep(op, sweeps.sizes(op), [(0, Reading(0, (M, 8, 8), *each)) for M in (1, 9) for each in times])

    ops = []
    monkeypatch.setattr(sweeps, "sweep", sweep)
    return ops


def test_a_real_sweep_ignores_the_users_defaults_and_spares_the_seed(folder):
    model, before = block(), torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), torch.inference_mode(), torch.autocast("cpu"):
            fast = accelerate(model)
        assert torch.equal(torch.get_rng_state(), before)
        x = torch.randn(3, 12, dtype=torch.float32)
        with torch.device("meta"):
            assert_same(fast, model, x)
    finally:
        torch.set_default_dtype(torch.float32)
    assert {path.name.rpartition("-")[0] for path in folder.glob("*.json")} == set(BACKENDS)


def test_route_measure_writes_every_timing_and_refreshes_the_cache(folder):
    threads = str(torch.get_num_threads())
    done = CliRunner().invoke(app, ["route", "measure", "-o", str(folder / "x.csv"), "--threads", threads, "--json"])
    assert done.exit_code == 0, done.output
    rows = list(csv.DictReader((folder / "x.csv").read_text("utf-8-sig").splitlines()))
    assert len({(row["pass"], row["M"], row["K"], row["backend"]) for row in rows}) == len(rows)
    assert len(rows) == sweeps.PASSES * 6 * (len(BACKENDS["linear"]) + 1)
    assert all(float(row["ms"]) > 0 for row in rows)
    assert len(list(folder.glob("*.json"))) == len(BACKENDS)
    assert json.loads(store.to_json(policies.policy("linear"))).items() < json.loads(done.stdout).items()


def test_it_is_measured_once_for_each_op_in_use_and_thread_count(swept):
    for threads, total in ((1, 1), (1, 1), (3, 2), (1, 2)):
        with using_threads(threads):
            assert routed(accelerate(nn.Linear(4, 4))) == {"": "linear"}
        assert swept == ["linear"] * total


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text[:20], True),
        (lambda text: "[]", True),
        (lambda text: text.replace("packed", "unknown"), False),
        (lambda text: text.replace('"K"', '"depth"'), False),
        (lambda text: text.replace('"rule": "packed"', '"rule": "unknown"'), False),
    ],
)
def test_a_damaged_policy_is_measured_again(swept, folder, damage, said):
    want = policies.policy("linear")
    (path,) = folder.glob("*.json")
    path.write_text(damage(path.read_text()))
    with pytest.warns(RidgelineWarning, match="damaged") if said else nullcontext():
        assert policies.policy("linear") == policies.policy("linear") == want
    assert len(swept) == 2


def test_one_from_a_busy_machine_serves_until_it_is_idle(swept, monkeypatch):
    for busy, total in ((True, 1), (True, 1), (False, 2), (False, 2), (True, 2)):
        monkeypatch.setattr(interference.Watch, "busy", lambda *_, busy=busy: busy)
        monkeypatch.setattr(interference, "busy_now", lambda _, busy=busy: busy)
        policies.policy("linear")
        assert len(swept) == total


@pytest.mark.parametrize("compiler", ["absent", "broken"])
def test_without_a_working_compiler_it_is_torch_and_nothing_is_cached(folder, compiler, monkeypatch):
    (folder / "broken").write_text('#!/bin/sh\ncase "$*" in *-shared*) exit 1;; esac\nexec cc "$@"\n')
    (folder / "broken").chmod(0o755)
    monkeypatch.setenv("CC", str(folder / compiler))
    with says_once("kernels can't be built"):
        assert_same(fast := accelerate(model := block()), model)
    assert routed(fast) == {}
    assert CliRunner().invoke(app, ["route", "measure"]).exit_code == 2
    assert list(folder.glob("*.json")) == []
