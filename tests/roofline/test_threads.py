"""Ops that run on other threads than the step's own, and on other GPUs than the current one."""

import itertools
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import needs_torch
from torch import nn

import ridgeline
from ridgeline.capture import runner
from ridgeline.capture.internals import profiling

LAYER = 2 * 64 * 128 * 128
FOLLOWED = needs_torch("2.7", "profiling every thread")


@pytest.fixture
def layer():
    model, x = nn.Sequential(nn.Linear(128, 128)), torch.randn(64, 128)
    return lambda: model(x)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as pool:
        yield pool


def in_new_thread(fn):
    (thread := threading.Thread(target=fn)).start()
    thread.join()


@FOLLOWED
def test_a_count_has_the_ops_of_every_thread(layer, pool):
    here = ridgeline.count(layer)
    assert ridgeline.count(lambda: in_new_thread(layer)) == here
    for _ in range(2):  # the pool's threads start in the first count, and are there before the second
        assert ridgeline.count(lambda: (layer(), list(pool.map(lambda _: layer(), range(3))))).flops == 4 * here.flops


@FOLLOWED
def test_training_in_another_thread(layer, pool):
    assert ridgeline.count(lambda: pool.submit(lambda: layer().sum().backward()).result()).matmul_flops == 2 * LAYER


@pytest.fixture
def one_thread_only(monkeypatch):
    """As in torch 2.6."""
    monkeypatch.setattr(profiling, "FOLLOWS_THREADS", False)


@pytest.mark.usefixtures("one_thread_only")
def test_threads_that_torch_cannot_follow_are_named(layer, pool):
    pool.submit(int).result()
    for elsewhere in (lambda: in_new_thread(layer), lambda: pool.submit(layer).result()):
        with pytest.warns(ridgeline.RidgelineWarning) as caught:
            work = ridgeline.count(lambda: (layer(), elsewhere()))  # noqa: B023
        assert (work.matmul_flops, work.uncosted) == (LAYER, ("(ops on other threads)",))
        assert "torch 2.7" in str(caught[0].message)
    with ridgeline.record() as run:
        pool.submit(layer).result()
    assert any("torch 2.7" in note for note in run.profile.notes)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells whether a thread ran")
@pytest.mark.usefixtures("one_thread_only")
def test_a_thread_that_slept_throughout_leaves_nothing_out(layer, pool):
    pool.submit(int).result()
    assert () in (ridgeline.count(layer).uncosted for _ in range(20))  # it takes a moment to fall asleep


def test_torchs_own_workers_add_nothing():
    """This product's loop runs in parallel, and calls an op for each matrix."""
    a = torch.randn(64, 32, 32, dtype=torch.float64)[:, ::2, ::2]
    assert ridgeline.count(lambda: torch.bmm(a, a)).matmul_flops == 2 * 64 * 16**3


@FOLLOWED
def test_a_forecast_has_them_too(layer, pool):
    there, here = (ridgeline.predict(fn, hardware="L4") for fn in (lambda: pool.submit(layer).result(), layer))
    assert there.floor_s == pytest.approx(here.floor_s)


@FOLLOWED
def test_a_profile_times_them_and_its_rows_add_up(layer, pool):
    profile = ridgeline.profile(lambda: list(pool.map(lambda _: layer(), range(3))))
    (row,) = [row for row in profile.rows if row.matmul_flops]
    assert (row.calls, row.matmul_flops) == (3, 3 * LAYER)
    assert row.time_s > 0
    assert sum(row.time_s for row in profile.rows) == pytest.approx(profile.wall_s)


@FOLLOWED
def test_a_recorded_block_has_them(layer, pool):
    pool.submit(int).result()
    with ridgeline.record() as run:
        pool.submit(layer).result()
    assert run.profile.matmul_flops == LAYER


def test_a_step_on_one_thread_keeps_its_peak_memory_beside_an_idle_pool(layer, pool):
    pool.submit(int).result()
    assert ridgeline.profile(layer).peak_memory_bytes >= 4 * (128 * 128 + 2 * 64 * 128)


@FOLLOWED
def test_a_prefetching_loader_hides_neither_ops_nor_memory(layer, pool):
    class Slow(torch.utils.data.IterableDataset):
        def __iter__(self):
            while wanted.get():  # it waits here, inside the loader's profiler scope
                yield torch.ones(8)

    wanted, batches = queue.Queue(), queue.Queue()
    feeder = threading.Thread(target=lambda: [batches.put(b) for b in torch.utils.data.DataLoader(Slow())], daemon=True)
    feeder.start()

    def step():
        wanted.put(True)
        batches.get()
        pool.submit(layer).result()
        return torch.empty(1_000_000)

    try:
        assert [ridgeline.count(step).matmul_flops for _ in range(3)] == [LAYER] * 3
        expected = pytest.approx(4 * (1_000_000 + 128 * 129 + 2 * 64 * 128), abs=200)
        assert ridgeline.profile(step).peak_memory_bytes == expected
        assert ridgeline.predict(step, hardware="L4").peak_memory_bytes == expected
    finally:
        wanted.put(False)
        feeder.join()


@pytest.mark.parametrize("period", [2, 4, 8])
def test_peak_memory_meets_the_call_in_every_few_that_allocates_more(layer, period):
    calls = itertools.count(1)
    assert ridgeline.profile(lambda: (layer(), next(calls) % period or torch.empty(10**6))).peak_memory_bytes > 4e6


@FOLLOWED
def test_work_that_only_some_calls_hand_to_a_thread_is_noted(layer, pool):
    calls = itertools.count(1)
    profile = ridgeline.profile(lambda: (layer(), next(calls) % 4 or pool.submit(layer).result()))
    assert any("differ from call to call" in note for note in profile.notes)


def test_a_busy_thread_in_the_background_is_survived(layer):
    stop = threading.Event()

    def background():
        while not stop.is_set():
            torch.ones(64).add(1)

    (thread := threading.Thread(target=background, daemon=True)).start()
    try:
        assert [ridgeline.count(layer).matmul_flops for _ in range(20)] == [LAYER] * 20
    finally:
        stop.set()
        thread.join()


def test_every_gpu_in_use_is_waited_for(monkeypatch):
    waited = []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda index: index in (1, 3), raising=False)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: waited.append(torch.device(device).index))
    runner.Runner(int).step()
    assert waited == [1, 3]


def test_running_out_of_memory_for_the_records_blames_the_number_of_ops(layer, monkeypatch):
    def exhausted(*_, **__):
        raise MemoryError("std::bad_alloc")

    monkeypatch.setattr("ridgeline.capture.profiler.Events", exhausted)
    with pytest.raises(ridgeline.InputError, match="too many ops"):
        ridgeline.profile(layer)
