import sys
from types import SimpleNamespace

import pytest
import torch
from support import PAPER_CPU, require

from ridgeline.ladder import climb, entries, isolation, onednn, peers, worker, yours


class InProcess(isolation.Worker):
    """A worker without its process, which would spend seconds on importing torch."""

    def __init__(self, problem, shape, path, folder):
        self._output_shape, self._place = problem.output(shape), folder
        self._server = worker.Server(problem, shape, path, folder)

    def __exit__(self, *details):
        pass

    def ask(self, timeout_s, **request):
        return self._server.reply(request)

    def log(self):
        return ""


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    """Short bursts, paper ceilings, and an allocator that later tests find as it was."""
    require("cc", "gcc", "clang")
    for module in (entries, onednn, yours):
        monkeypatch.setattr(module, "BURST_S", 1e-4)
    monkeypatch.setattr(entries, "SLOW_S", 1e9)
    monkeypatch.setattr(climb, "ROUNDS", 3)
    monkeypatch.setattr(climb, "measure_cpu", lambda threads: PAPER_CPU)
    monkeypatch.setattr(climb, "busy_now", lambda threads: False)
    monkeypatch.setattr(peers, "sys", SimpleNamespace(platform="any"))
    monkeypatch.setattr("sys.path", list(sys.path))
    with torch.no_grad():
        yield


@pytest.fixture
def in_process(monkeypatch, tmp_path_factory):
    """Has `climb` score the user's kernel in this process, and leave out oneDNN's instruction sets."""

    def start(problem, shape, *, path, env):
        return InProcess(problem, shape, path, tmp_path_factory.mktemp("worker"))

    monkeypatch.setattr(climb, "Worker", start)
    monkeypatch.setattr(onednn, "limits", tuple)
    monkeypatch.setattr("ridgeline.timing.settle", lambda: None)
    return start


@pytest.fixture
def score(in_process):
    """Takes a file through every step that the command does, and returns its entry."""

    def run(problem, shape, path, start=in_process, timeout_s=60):
        with start(problem, shape, path=path, env={}) as process:
            entry = yours.Yours(process, path, problem, shape, timeout_s)
            entry.load()
            entry.check()
            climb.time_in_turns([entry])
            entry.check_again()
            entry.output = process.log() + entry.output
        return entry

    return run
