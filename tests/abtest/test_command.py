"""The whole command. Its changes are tenfold, so that no assertion depends on how fast the machine is."""

import json

import psutil
import pytest
from support import FIXTURES
from typer.testing import CliRunner

from ridgeline.abtest import side
from ridgeline.cli import app

BENCH = """
import os, tempfile, torch
from pkg.model import Net

scratch = tempfile.TemporaryDirectory(prefix="users-", dir=os.path.dirname(os.environ["CALLS"]))

def step(batch=1):
    model, x = Net(), torch.ones(batch, 64)
    def call():
        with open(os.environ["CALLS"], "a") as log:
            print(Net.side, os.getpid(), torch.get_num_threads(), file=log)
        model(x)
    print("what the user prints")
    return call
"""
MODEL = """
import time, torch

class Wait(torch.nn.Module):
    def forward(self, x):
        time.sleep({wait_s})
        return {body}

class Net(torch.nn.Sequential):
    side = "{side}"
    def __init__(self):
        super().__init__()
        self.up, self.wait = torch.nn.Linear(64, 64), Wait()
"""


def test_against_a_commit(cli, project, tmp_path, monkeypatch):
    old = MODEL.format(side="old", wait_s=0.001, body="x")
    repo = project().commit({"bench.py": BENCH, "src/pkg/__init__.py": "", "src/pkg/model.py": old})
    repo.write({"src/pkg/model.py": MODEL.format(side="new", wait_s=0.03, body="x.repeat(1, 4096)")})
    monkeypatch.setenv("PYTHONPATH", str(repo.root / "src"), prepend=":")
    before, calls = repo.snapshot(), tmp_path / "calls"
    options = ["--budget", 1, "--batch", 3, "--threads", 1, "--fail-above", "5%", "-o", "d.html", "-o", "d.md"]
    done = cli("diff", "repo/bench.py:step", "--against", "main", *options, "--json", status=1, env={"CALLS": calls})
    diff = json.loads(done.stdout)
    assert (diff["verdict"], diff["basis"], diff["memory"]["exceeded"]) == ("slower", "typical", True)
    assert diff["old"]["name"].startswith("bench.py:step at main (")
    assert diff["modules"][0]["module"] == "wait"
    assert [row["shapes"][0] for row in diff["rows"] if row["op"] == "aten::repeat"] == [[3, 64]]
    assert "what the user prints" in done.stderr
    assert repo.snapshot() == before
    assert not list(tmp_path.glob("users-*"))
    for report in (done.stdout, (tmp_path / "d.html").read_text(), (tmp_path / "d.md").read_text()):
        assert str(tmp_path) not in report
        assert "/commit/repo" not in report

    sides, pids, threads = zip(*map(str.split, calls.read_text().splitlines()), strict=True)
    assert len(set(zip(sides, pids, strict=True))) == len(set(pids)) == 2 * diff["turns"]["pairs"]
    assert set(threads) == {"1"}
    assert not any(psutil.pid_exists(int(pid)) for pid in set(pids))
    # A round changes sides once, and each of a profile's three or more rounds twice.
    assert sum(map(str.__ne__, sides, sides[1:])) >= diff["turns"]["rounds"] + 6


def test_an_error_keeps_the_users_traceback_and_names_its_side(cli, project):
    project("old").write({"bench.py": "def step(): pass"})
    project("new").write({"bench.py": "def step():\n    return lambda: 1 / 0"})
    said = cli("diff", "old/bench.py:step", "new/bench.py:step", status=3).stderr
    assert 'new/bench.py", line 2, in <lambda>' in said
    assert "ZeroDivisionError" in said
    assert "abtest/" not in said
    assert said.endswith("Error: The new side, new/bench.py:step, raised the error above.\n")


def test_a_hang_is_stopped_and_shown(project, tmp_path, monkeypatch, capfd):
    """In processes that are started as on a machine with a GPU, and not forked."""
    monkeypatch.setattr(side, "can_fork", lambda: False)
    monkeypatch.chdir(tmp_path)
    project(".").write({"bench.py": "import time\ndef quick(): pass\ndef stuck():\n    time.sleep(600)"})
    before = set(psutil.Process().children())
    result = CliRunner().invoke(app, ["diff", "bench.py:stuck", "bench.py:quick", "--timeout", "2"])
    assert result.exit_code == 3
    assert 'bench.py", line 4 in stuck' in capfd.readouterr().err
    assert "The old side, bench.py:stuck, gave no answer in 2 s" in result.output
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["bench.py:step"], "Name two things to compare"),
        (["bench.py:step", "--against", "main"], "needs a git repository"),
        (["repo/bench.py:step", "--against", "mian"], "Unknown ref 'mian'"),
        (["repo/bench.py:step", "--against=-p"], "takes a branch, tag or commit"),
        (["bench.py:step", "bench.py:step", "--against", "main"], "takes the place of one side"),
        (["saved.json", "--against", "main"], "needs file.py:function"),
        (["saved.json", "bench.py:step"], "bench.py:step is live code, and saved.json isn't"),
        (["bench.py:step", "absent.py:step"], "There is no file absent.py"),
        (["bench.py", "bench.py"], "Name a function"),
        (["bench.py:step", "bench.py:step", "--budget", "nan"], "--budget takes a number of seconds"),
        ([FIXTURES / "profile-1.json"] * 2 + ["--batch", 2], "have already run"),
    ],
)
def test_a_mistake_gets_a_message(project, tmp_path, monkeypatch, arguments, said):
    project().commit({"bench.py": ""})
    (tmp_path / "bench.py").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    result = CliRunner().invoke(app, ["diff", *map(str, arguments)])
    assert result.exit_code == 2
    assert said in result.output
