"""A child with a busy thread, a forked worker and a daemon: none may run while it is paused, or outlive its owner."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from ridgeline.processes.child import Child, Ended, TimedOut

BUSY = """
import os, threading, time

def spin():
    while True:
        time.sleep(0.001)

def main(channel):
    if os.environ.get("FORKS"):
        channel = channel.forks()
    told, tell = os.pipe()
    if not (worker := os.fork()):
        if not os.fork():
            os.setsid()
            if not os.fork():
                os.write(tell, b"%d" % os.getpid())
                spin()
            os._exit(0)
        os.wait()
        spin()
    threading.Thread(target=spin).start()
    channel.send({"pids": [os.getpid(), worker, int(os.read(told, 20))]})
    while True:
        channel.send({"value": eval(channel.receive()["code"])})
"""
OWNER = """
import os, pathlib, sys, time
from ridgeline.processes.child import Child
with Child.start("busy", env={}, scratch=pathlib.Path(sys.argv[1])) as child:
    child = child.fork() if os.environ["FORKS"] else child
    pids = child.receive(60)["pids"]
    child.pause()
    print(*pids, flush=True)
    time.sleep(60)
"""


@pytest.fixture(autouse=True, params=["started", "forked"])
def forks(tmp_path, monkeypatch, request):
    (tmp_path / "busy.py").write_text(BUSY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("FORKS", "1" * (request.param == "forked"))


@contextmanager
def busy():
    with Child.start("busy", env={}) as original, original.fork() if os.environ["FORKS"] else original as child:
        yield child


def soon(condition):
    for _ in range(2000):
        if condition():
            return True
        time.sleep(0.01)
    return False


def findable(pids):
    """Only Linux lets the keeper adopt a daemon."""
    pids = list(map(int, pids))
    if sys.platform != "linux":
        os.kill(pids.pop(), signal.SIGKILL)
    return [psutil.Process(pid) for pid in pids]


def test_nothing_runs_while_it_is_paused():
    with busy() as child:
        processes = findable(child.receive(60)["pids"])
        child.pause()
        assert soon(lambda: {process.status() for process in processes} == {psutil.STATUS_STOPPED})
        child.send({"code": "6 * 7"})
        with pytest.raises(TimedOut):
            child.receive(0.1)
        child.resume()
        assert child.receive(60) == {"value": 42}
        assert psutil.STATUS_STOPPED not in {process.status() for process in processes}
        child.pause()
    assert not any(process.is_running() for process in processes)


@pytest.mark.parametrize(("code", "said"), [("os._exit(7)", "status 7"), ("os.abort()", f"signal {signal.SIGABRT:d}")])
def test_a_crash_is_told_although_its_workers_hold_the_pipe(code, said):
    with busy() as child:
        processes = findable(child.receive(60)["pids"])
        child.send({"code": code})
        with pytest.raises(Ended, match=said):
            child.receive(60)
        assert not any(process.is_running() for process in processes)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_owner(tmp_path, number):
    (scratch := tmp_path / "scratch").mkdir()
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{OWNER}"
    with subprocess.Popen([sys.executable, "-c", code, scratch], stdout=subprocess.PIPE, text=True) as owner:
        processes = findable(owner.stdout.readline().split())
        assert len(processes) > 1
        owner.send_signal(number)
    assert soon(lambda: not any(process.is_running() for process in processes))
    assert scratch.exists() if number == signal.SIGINT else soon(lambda: not scratch.exists())


def test_long_messages_and_output_pass():
    printed = bytearray()
    with Child.start("busy", env={"FORKS": ""}, on_output=printed.extend) as child:
        findable(child.receive(60)["pids"])
        child.send({"code": f"print('y' * 200_000) or {'x' * 300_000!r}"})
        assert child.receive(60) == {"value": "x" * 300_000}
        child.read_output()
    assert printed == b"y" * 200_000 + b"\n"
