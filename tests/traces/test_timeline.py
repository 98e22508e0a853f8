import msgspec
import pytest
from kineto import Trace, kinds, noted, training
from pytest import approx

import ridgeline


def microseconds(split):
    return [round(time_s * 1e6, 3) for time_s in msgspec.structs.astuple(split)[1:]]


def test_overlapping_streams_count_once(tmp_path):
    trace = Trace()
    trace.kernel("a", 0, 100)
    trace.kernel("b", 50, 100, stream=8)
    trace.kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL(Args)", 120, 100, stream=9)
    trace.kernel("Memcpy DtoD (Device -> Device)", 200, 50, cat="gpu_memcpy")
    trace.kernel("c", 300, 100)
    profile = trace.load(tmp_path)
    assert microseconds(profile.timelines[0].total) == [400, 250, 70, 30, 50]
    assert profile.kernel_s == approx(400e-6)


def test_a_step_lasts_until_the_gpu_has_done_its_work(tmp_path):
    trace = Trace()
    trace.kernel("backlog", 0, 300)
    for step in range(2):
        trace.step(step, 20 * step, 20)
        trace.mm(20 * step + 1, gpu_at=300 + 500 * step, time=500)
    trace.step(2, 40, 1)  # the profiler was stopped in it
    profile = trace.load(tmp_path)
    assert [microseconds(step) for step in profile.timelines[0].steps] == [[500, 500, 0, 0, 0]] * 2
    assert (profile.steps, profile.wall_s) == (2, approx(1300e-6))


def launches(trace, at):
    trace.mm(at, time=2)


def synchronisation(trace, at):
    trace.mm(at, time=60)
    trace.op("aten::item", at + 12, 60, [])
    trace.api("cudaStreamSynchronize", at + 13, 58)


def loader(trace, at):
    trace.event("user_annotation", "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__", at, 60)
    trace.mm(at + 60, gpu_at=at + 64, time=36)


def allocator(trace, at):
    trace.api("cudaMalloc", at, 60)
    trace.mm(at + 60, gpu_at=at + 64, time=36)


@pytest.mark.parametrize(
    ("step", "cause"), [(launches, "launch"), (synchronisation, "sync"), (loader, "data"), (allocator, "allocation")]
)
def test_starvation_is_told_by_its_cause(tmp_path, step, cause):
    trace = Trace()
    for at in range(0, 2000, 100):
        step(trace, at)
    profile = trace.load(tmp_path)
    (timeline,) = profile.timelines
    expected = "data" if cause == "data" else f"starved-{cause}"
    assert [kind for kind in kinds(profile) if kind.startswith(("starved", "data"))] == [expected]
    assert timeline.idle_causes[cause] > 0.9 * (timeline.total.idle_s - timeline.latency_s)
    assert sum(timeline.idle_causes.values()) == approx(timeline.total.idle_s)
    assert timeline.waits_in == ["aten::item"] * (cause == "sync")


def test_one_stall_is_not_spread_over_the_launches(tmp_path):
    trace = Trace()
    for call in range(100):
        trace.mm(100 * call + 20_000 * (call >= 50), time=2)
    trace.event("user_annotation", "save", 5000, 19_900)
    stall, launches = trace.load(tmp_path).findings[:2]
    assert (stall.at_stake_s, launches.at_stake_s) == approx((20e-3, 9.3e-3), rel=0.02)
    assert "in save" in stall.detail and "CUDA graph" not in stall.advice and "CUDA graph" in launches.advice


def test_only_the_part_of_a_gap_before_the_launch_is_the_hosts(tmp_path):
    trace = Trace()
    trace.mm(0, time=90)
    trace.mm(294, gpu_at=1100)  # its launch returns at 300
    causes = trace.load(tmp_path).timelines[0].idle_causes
    assert (causes["launch"], causes["other"]) == approx((206e-6, 804e-6))


def test_gaps_between_queued_kernels_are_not_the_hosts(tmp_path):
    trace = Trace()
    for call in range(10):
        trace.mm(10 * call, gpu_at=5 + 300 * call)
    assert not [kind for kind in kinds(trace.load(tmp_path)) if kind.startswith("starved")]


@pytest.mark.parametrize(
    ("name", "counts", "factor"),
    [
        ("allreduce", (2**20, 2**20), 1.5),
        ("_allgather_base", (2**18, 2**20), 0.75),
        ("reduce_scatter_tensor_coalesced", (2**20, 2**18), 0.75),
        ("all_to_allv", (2**20, 2**20), 0.75),
        ("broadcast", (2**20, 2**20), 1),
    ],
)
def test_bus_bandwidth_is_that_of_nccl_tests(tmp_path, name, counts, factor):
    trace = Trace()
    trace.collective(0, 100, name, counts)
    trace.collective(500, 300, name, counts)
    (collective,) = trace.load(tmp_path).timelines[0].collectives
    assert (collective.bytes, collective.ranks, collective.calls) == (2**22, 4, 2)
    assert (collective.bus_bandwidth, collective.best_bus_bandwidth) == approx(
        (factor * 2**22 / 200e-6, factor * 2**22 / 100e-6)
    )


def test_an_old_traces_group_comes_from_its_shapes(tmp_path):
    trace = Trace(distributedInfo={"rank": 0, "world_size": 16})
    trace.op("c10d::_allgather_base_", 0, 30, [64, 8], [8, 8], dtype="float")
    trace.run("nccl:_all_gather_base", 5, [8, 8], dtype="float", kernel="ncclKernel_SendRecv_RING(Args)")
    (collective,) = trace.load(tmp_path).timelines[0].collectives
    assert (collective.op, collective.bytes, collective.ranks) == ("all_gather", 64 * 8 * 4, 8)


def job(folder, compute_us, start_us=(0, 0, 0), header=lambda rank: {"rank": rank, "world_size": 4}):
    """Every rank's all-reduce ends together. The clocks don't agree."""
    end = max(map(sum, zip(compute_us, start_us, strict=True))) + 100
    for rank, (time, start) in enumerate(zip(compute_us, start_us, strict=True)):
        trace, clock = Trace(distributedInfo=header(rank)), 7777 * rank
        trace.step(1, clock, end + 10)
        trace.mm(clock + start, time=time)
        trace.collective(clock + start + 20, end - time - start, gpu_at=clock + start + 10 + time)
        trace.write(folder / f"rank{rank}.json.gz")
    return ridgeline.load(folder)


@pytest.mark.parametrize(
    ("compute_us", "start_us", "advice"),
    [((500, 900, 500), (0, 0, 0), "computes"), ((500, 500, 500), (0, 400, 0), "idles")],
)
def test_the_straggler_is_the_rank_that_the_others_wait_for(tmp_path, compute_us, start_us, advice):
    profile = job(tmp_path, compute_us, start_us)
    assert (profile.straggler.rank, profile.straggler.lag_s) == (1, approx(400e-6))
    assert advice in next(finding.advice for finding in profile.findings if finding.kind == "straggler")
    assert [round(each.steps[0].communication_s * 1e6) for each in profile.timelines] == [500, 100, 500]
    assert profile.kernel_s == approx(sum(row.time_s for row in profile.rows))
    assert noted(profile, "3 of the job's 4 ranks")


def test_even_ranks_have_no_straggler_and_may_go_by_file_name(tmp_path):
    (tmp_path / "args.json").write_text('{"lr": 0.1}')
    with pytest.warns(ridgeline.RidgelineWarning, match="args.json"):
        profile = job(tmp_path, (500, 503, 501), header=lambda rank: {})
    assert ([each.rank for each in profile.timelines], profile.straggler) == ([0, 1, 2], None)


def test_two_traces_of_one_rank_are_refused(tmp_path):
    with pytest.raises(ridgeline.InputError, match="both rank 0"):
        job(tmp_path, (1, 1, 1), header=lambda rank: {"rank": 0})


def test_each_gpu_of_one_process_has_its_own_timeline(tmp_path):
    trace = training(steps=1)
    trace.mm(100, gpu=1, time=300)
    assert [(each.device, round(each.total.compute_s * 1e6)) for each in trace.load(tmp_path).timelines] == [
        (0, 1000),
        (1, 300),
    ]


def test_a_long_copy_in_the_background_stretches_no_step(tmp_path):
    trace = training(steps=5)
    launch = trace.api("cudaMemcpyAsync", 45, tid=9)
    trace.kernel("Memcpy DtoH (Device -> Pinned)", 50, 4500, launch, cat="gpu_memcpy", stream=30)
    assert trace.load(tmp_path).samples.times_s == approx([1048e-6] * 5, rel=0.02)


def test_ranks_that_recorded_different_steps_line_up_by_number(tmp_path):
    training(steps=5, distributedInfo={"rank": 0}).write(tmp_path / "a.json")
    late = training(steps=5, distributedInfo={"rank": 1})
    late.events = [event for event in late.events if event["ts"] >= late.events[0]["ts"] + 3 * 1048]
    late.write(tmp_path / "b.json")
    profile = ridgeline.load(tmp_path)
    assert (profile.steps, profile.straggler) == (2, None)
    assert noted(profile, "different steps")


def test_of_one_workers_recordings_the_latest_is_read(tmp_path):
    for steps in (2, 3):
        training(steps=steps).write(tmp_path / f"host_12.170000000000{steps}.pt.trace.json")
    (tmp_path / "labels.json").write_text("[1, 2, 3]")
    with pytest.warns(ridgeline.RidgelineWarning, match=r"latest|labels"):
        profile = ridgeline.load(tmp_path)
    assert (profile.steps, len(profile.timelines)) == (3, 1)
