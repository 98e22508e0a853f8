"""Plain steps on a stand-in for a GPU, which works through its queue while the host runs ahead."""

import json
from pathlib import Path

import pytest
import torch

from ridgeline.capture.internals import cuda
from ridgeline.capture.stacks import Locator
from ridgeline.watching import device_clock, recording, window
from ridgeline.watching.leads import Beat
from ridgeline.watching.messages import BEAT, Note, PlainStep, Probe, Step
from ridgeline.watching.options import Options


class Gpu:
    def __init__(self):
        self.host_s = self.free_s = 0.0
        self.waits, self.is_capturing = 0, False

    def event(self, enable_timing):
        gpu = self

        class Event:
            def record(self, stream):
                assert not gpu.is_capturing
                self.at_s = max(gpu.host_s, gpu.free_s)

            def query(self):
                assert not gpu.is_capturing
                return self.at_s <= gpu.host_s

            def synchronize(self):
                gpu.waits += not self.query()
                gpu.host_s = max(gpu.host_s, self.at_s)

            def elapsed_time(self, end):
                assert self.query() and end.query()
                return (end.at_s - self.at_s) * 1e3

        return Event()

    def step(self, clock, host_s, kernels_s, apart_s=0.0):
        self.free_s = max(self.host_s, self.free_s) + kernels_s
        self.host_s += host_s + apart_s
        clock.end_step()
        return PlainStep(Step((0, 0), host_s, 0, None, None), {}, (0, 0, 0), True)


@pytest.fixture
def gpu(monkeypatch):
    made = Gpu()
    monkeypatch.setattr(torch.cuda, "Event", made.event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    monkeypatch.setattr(device_clock, "perf_counter", lambda: made.host_s)
    for module in (device_clock, window, recording):
        monkeypatch.setattr(module, "is_capturing", lambda: made.is_capturing)
    return made


def times_s(clock, steps, waits):
    return [each.step.time_s for each in clock.retimed(steps, waits=waits)]


def test_steps_take_the_gpus_time_and_only_the_end_waits(gpu):
    clock = device_clock.DeviceClock("cuda:0")
    assert times_s(clock, [gpu.step(clock, 1, 2.5) for _ in range(6)], False) == [2.5, 2.5]
    assert gpu.waits == 0
    assert times_s(clock, [], True) == [2.5] * 4


def test_a_slow_host_sets_the_pace_and_pauses_are_left_out(gpu):
    clock = device_clock.DeviceClock("cuda:0")
    steps = [gpu.step(clock, 3, 1), gpu.step(clock, 3, 1, apart_s=20)]
    gpu.host_s += 50
    clock.restart()
    assert times_s(clock, [*steps, gpu.step(clock, 3, 1)], True) == [3, 3, 3]


def test_events_are_left_alone_while_a_graph_is_captured(gpu):
    clock = device_clock.DeviceClock("cuda:0")
    steps = [gpu.step(clock, 1, 2)]
    gpu.is_capturing = True
    assert times_s(clock, [*steps, gpu.step(clock, 1, 0)], False) == []
    gpu.is_capturing = False
    assert times_s(clock, [gpu.step(clock, 1, 2), gpu.step(clock, 1, 2)], True) == [2, 2]


def test_asking_about_a_capture_makes_no_context(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(cuda, "has_context", lambda index: False)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: pytest.fail("it was asked"))
    assert not device_clock.is_capturing()


class Sent(list):
    def send(self, messages):
        self.extend(messages)

    def report(self, request):
        self.append(request)


def test_the_window_probes_a_gpu_and_never_waits_during_a_capture(gpu, monkeypatch):
    monkeypatch.setattr(recording.Recording, "device", "cuda:0")
    monkeypatch.setattr(recording, "drain", lambda: gpu.is_capturing and pytest.fail("it waited"))
    sent, beat = Sent(), Beat("optimizer", 0, "SGD.step")
    watching = window.Window(Options("train.py", False, [], steps=2), sent, Locator([Path(__file__).parent]), 0)
    while watching.is_open:
        for gpu.is_capturing in (False, True)[: 1 + (watching.ledger.steps == 1)]:
            watching.prepare()
            torch.ones(4).exp()
            watching.hear(beat)
        gpu.is_capturing = False
    assert not [each for each in sent if isinstance(each, Note)]
    (probe,) = (each for each in sent if isinstance(each, Probe))
    names = [event.get("name") for event in json.loads(probe.trace)["traceEvents"]]
    assert names.count(BEAT) == len(probe.beats_s) == names.count("aten::exp") == 8
    assert len(probe.places) == len(probe.times_s)
