"""The script sees what `python` would give it, and is reported however it ends."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

LOOP = """
import torch
model = torch.nn.Linear(64, 32)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
def train():
    optimizer.zero_grad()
    model(torch.ones(16, 64)).sum().backward()
    optimizer.step()
"""
FLOPS = 2 * (2 * 16 * 64 * 32)  # forward, and the weight's gradient
VIEW = """
import os, signal, sys, threading
print(sys.argv, __name__, os.path.abspath(__file__), sys.path[:2], __spec__ and __spec__.name, sorted(globals()))
print(sys.stdin.read(), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGPIPE), len(threading.enumerate()))
print(sorted(os.environ.items()), {"torch", "numpy", "rich"} & {*sys.modules})
print(sys.modules["__main__"].__dict__ is globals(), sys.orig_argv)
sys.exit(7)
"""


@pytest.fixture
def run(tmp_path):
    """Returns the finished process, and its profile."""

    def run_(source, *options, arguments=(), status=0):
        (tmp_path / "train.py").write_text(source)
        command = [sys.executable, "-m", "ridgeline", "run", "--json", *options, "train.py", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        assert "ridgeline/" not in done.stderr
        return done, json.loads(done.stdout) if done.stdout else None

    return run_


@pytest.mark.parametrize("target", [["sub/view.py"], ["-m", "sub.view"], ["sub"]])
def test_the_script_cannot_tell(tmp_path, target):
    (tmp_path / "sub").mkdir()
    for name in ("view.py", "__main__.py"):
        (tmp_path / "sub" / name).write_text(VIEW)
    plain, ours = (
        subprocess.run(
            [sys.executable, *before, *target, "-o", "--json", "--", "a b", "--help"],
            cwd=tmp_path,
            input="typed",
            capture_output=True,
            text=True,
        )
        for before in ([], ["-m", "ridgeline", "run"])
    )
    assert (ours.returncode, ours.stdout) == (7, plain.stdout)
    assert "never imported torch" in ours.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["nowhere.py"], "no script nowhere.py"),
        (["python", "train.py"], "Leave out the interpreter"),
        (["-m", "no_such_package.train"], "no module named no_such_package"),
        (["--step", "train.py:99", "train.py"], "no statement that starts on line 99"),
        (["--step", "two words", "train.py"], "--step takes"),
        (["-o", "report.txt", "train.py"], "End its name in"),
    ],
)
def test_a_mistake_is_named_before_the_script_runs(cli, tmp_path, arguments, said):
    (tmp_path / "train.py").write_text("print('ran')")
    done = cli("run", *arguments, status=2)
    assert said in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("last", "status", "ending"),
    [
        ("raise ValueError('mine')", 1, "failed"),
        ("torch.empty(2**50)", 1, "out of memory"),
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, "killed"),
    ],
)
def test_what_was_seen_is_reported_however_it_ends(run, last, status, ending):
    done, profile = run(f"import os, signal\n{LOOP}\nfor _ in range(12): train()\n{last}", status=status)
    assert (profile["matmul_flops"], profile["run"]["ending"]) == (FLOPS, ending)
    assert ("Traceback" in done.stderr) == (status == 1)


def test_the_report_comes_while_the_script_runs_and_ctrl_c_reaches_it_once(tmp_path):
    # A shell may have us ignore Ctrl-C, and the alarm ends a script that a killed test run leaves behind.
    start = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\nsignal.alarm(300)"
    (tmp_path / "train.py").write_text(f"{start}{LOOP}\ntry:\n    while True: train()\nfinally:\n    print('tidied')")
    command = [sys.executable, "-m", "ridgeline", "run", "--steps", "5", "-o", "p.json", "train.py", "--key=hunter2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as process:
        next(line for line in process.stderr if line.startswith("Wrote"))
        assert json.loads((tmp_path / "p.json").read_text())["run"]["ending"] == "running"
        os.killpg(process.pid, signal.SIGINT)
        out, err = process.communicate(timeout=120)
    assert (process.returncode, out, err.count("KeyboardInterrupt")) == (-signal.SIGINT, "tidied\n", 1)
    saved = (tmp_path / "p.json").read_text()
    assert json.loads(saved)["run"]["ending"] == "interrupted"
    assert "hunter2" not in saved
    assert str(tmp_path) not in saved


def test_a_stopped_script_feeds_diff_and_predict(run, cli):
    _, profile = run(f"{LOOP}\nwhile True: train()", "--stop", "--steps", "9", "--skip", "20", "-o", "p.json")
    assert (profile["run"]["ending"], profile["run"]["steps"]) == ("stopped", 20 + 1 + 3 + 3 + 9)
    assert sum(profile["phases"].values()) == pytest.approx(profile["wall_s"])
    assert sum(line["time_s"] for line in profile["lines"]) == pytest.approx(profile["wall_s"], rel=0.1)
    assert json.loads(cli("diff", "p.json", "p.json", "--json").stdout)["ratio"] == 1
    assert str(FLOPS) in cli("predict", "p.json", "--hardware", "H100 SXM", "--json").stdout


def test_a_script_with_no_loop_is_one_step(run):
    _, profile = run("import torch\na = torch.ones(32, 32)\nimport decimal, sqlite3\nb = a @ a\n")
    assert (profile["run"]["kind"], profile["matmul_flops"]) == ("script", 2 * 32**3)
    assert [row["line"] for row in profile["rows"] if row["matmul_flops"]] == [4]


@pytest.mark.parametrize("step", ["work", "train.py:4"])
def test_a_step_can_be_named(run, step):
    source = "import torch\na = torch.ones(32, 32)\ndef work(): return a @ a @ a\nfor _ in range(15):\n    work()\n"
    _, profile = run(source, "--step", step)
    assert (profile["run"]["kind"], profile["matmul_flops"]) == ("named", 4 * 32**3)


def test_its_own_profiler_gets_its_events_and_a_message(run):
    source = f"""{LOOP}
with torch.profiler.profile() as own:
    for _ in range(3): train()
print("events", sum(event.name == "aten::addmm" for event in own.events()))
for _ in range(12): train()
"""
    done, profile = run(source)
    assert "events 3" in done.stderr
    assert "its own torch.profiler" in done.stderr
    assert profile["matmul_flops"] == FLOPS


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_waiting_for_workers_goes_to_the_line_in_the_dataset(run, method):
    source = f"""import time, torch
class Slow(torch.utils.data.Dataset):
    def __len__(self): return 80
    def __getitem__(self, index):
        time.sleep(0.02)
        return torch.ones(64)
if __name__ == "__main__":
    model = torch.nn.Linear(64, 32).requires_grad_(False)
    with torch.profiler.record_function("epoch"):
        for batch in torch.utils.data.DataLoader(Slow(), 2, num_workers=1, multiprocessing_context="{method}"):
            model(batch)
"""
    _, profile = run(source)
    top = profile["findings"][0]
    assert (top["kind"], top["file"], top["line"]) == ("data", "train.py", 5)
    assert profile["throughput"]["samples_per_s"] == pytest.approx(2 / profile["wall_s"])


def test_evaluation_in_every_step_is_no_part_of_it_and_backward_ops_keep_their_line(run):
    source = """import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x)
model = Net(64, 32)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(12):
    model.train()
    loss = model(torch.ones(16, 64)).sum()
    loss.backward()
    optimizer.step()
    model.eval()
    with torch.no_grad(): model(torch.ones(999, 64))
"""
    _, profile = run(source)
    assert profile["matmul_flops"] == FLOPS
    assert profile["run"]["evaluation_s"] > 0
    assert {(row["phase"], row["line"]) for row in profile["rows"] if row["matmul_flops"]} == {
        ("forward", 5),
        ("backward", 5),
    }


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_quick_steps_and_a_late_evaluation_are_counted_after_the_report(run, mode):
    source = f"""import time
{LOOP}
for step in range(300):
    train()
    if step == 250:
        model.{mode}()
        with torch.no_grad():
            model(torch.ones(64)), time.sleep(0.3), model(torch.ones(64))
        model.train()
"""
    _, profile = run(source, "--steps", "5")
    assert profile["run"]["steps"] == 300
    assert profile["run"]["evaluation_s"] >= 0.3


def test_the_size_with_most_samples_is_described_and_our_own_garbage_is_not(run):
    source = LOOP.replace("train()", "train(n)").replace("(16,", "(n,") + "for n in (1, 1, 16) * 900: train(n)"
    _, profile = run(source)
    assert profile["matmul_flops"] == FLOPS
    assert any("Steps have 1 to 16 samples" in note for note in profile["notes"])
    assert "garbage-collection" not in [finding["kind"] for finding in profile["findings"]]


def test_a_dataset_in_memory_is_no_part_of_a_forecast_for_a_gpu(run, cli):
    _, profile = run(f"{LOOP}\ndataset = torch.ones(2**24)\nfor _ in range(12): train()", "-o", "p.json")
    assert profile["peak_memory_bytes"] > 2**26
    assert "such as a dataset" in (printed := cli("predict", "p.json", "--hardware", "L4", "--json").stdout)
    assert all(int(each) < 2**20 for each in re.findall(r'"peak_memory_bytes": ?(\d+)', printed))


def test_a_whole_step_may_be_compiled(run):
    source = f"{LOOP}\ncompiled = torch.compile(train, backend='aot_eager')\nfor _ in range(14): compiled()"
    _, profile = run(source)
    assert (profile["matmul_flops"], profile["run"]["kind"]) == (FLOPS, "optimizer")


def test_tracing_and_export_are_left_alone(run):
    source = """import torch
model, x = torch.nn.Sequential(torch.nn.Linear(64, 32)).eval().requires_grad_(False), torch.ones(16, 64)
torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim("batch")},))
traced = torch.jit.trace(model, x)
for _ in range(20): traced(x)
"""
    done, profile = run(source)
    assert profile["matmul_flops"] == FLOPS / 2
    assert "TracerWarning" not in done.stderr


def test_a_smaller_last_batch_is_not_set_against_a_full_ones_work(run):
    source = LOOP.replace("train()", "train(n)").replace("(16,", "(n,") + "for n in (16, 16, 3): train(n)"
    _, profile = run(source)
    assert profile["matmul_flops"] == FLOPS
    assert profile["throughput"]["samples_per_s"] == pytest.approx(16 / profile["wall_s"])
