import sys
from types import SimpleNamespace

import pytest
import torch
from support import require_nvrtc
from typer.testing import CliRunner

from ridgeline.cli import app
from ridgeline.hardware import library

from .stand_in import StandIn


@pytest.fixture(autouse=True)
def _nvrtc(monkeypatch):
    require_nvrtc()
    monkeypatch.setattr("sys.path", list(sys.path))  # a user's Python adds its folder


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs the command in this process, which has torch and the compiled kernels already."""
    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()

    def run(line, status=0):
        done = CliRunner().invoke(app, line.split())
        assert done.exit_code == status, done.output
        return SimpleNamespace(stdout=done.stdout, stderr=done.stderr, text=" ".join(done.output.split()))

    yield run
    torch.set_num_threads(threads)


@pytest.fixture
def gpu(monkeypatch):
    undo = library.set_tf32("cuda", on=False)  # which training sets
    with StandIn(monkeypatch) as stand_in:
        yield stand_in
    undo()
