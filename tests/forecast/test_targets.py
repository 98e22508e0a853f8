from dataclasses import replace

import pytest
from support import FIXTURES, require_transformers, shared

import ridgeline
from ridgeline.capture.internals.attention import cpu_fuses_grouped_heads
from ridgeline.errors import InputError
from ridgeline.forecast import predicting, tracing
from ridgeline.forecast.step import Step
from ridgeline.hardware import choice
from ridgeline.records import OpGroup
from ridgeline.workloads import targets
from ridgeline.workloads.options import Options


@pytest.mark.parametrize(
    ("model_type", "changes", "mode"),
    [
        ("llama", {"architectures": ["LlamaForCausalLM"]}, "train"),
        ("mistral", {"architectures": ["MistralForCausalLM"], "sliding_window": 8}, "decode"),
        ("mixtral", {"architectures": ["MixtralForCausalLM"]}, "forward"),
    ],
)
def test_a_weightless_trace_does_the_real_models_work(config, model_type, changes, mode):
    if model_type == "mixtral":
        require_transformers("5", "experts that are chosen without reading values")
    path, options = config(model_type, num_hidden_layers=1, **changes), Options(batch=2, seq=24, mode=mode)
    workload = targets.build(path, replace(options, weightless=True))
    if mode == "train":
        workload.step()
    rows, real = tracing.trace(workload.step, "").rows, ridgeline.count(targets.build(path, options).step)
    assert ("optimizer" in {row.phase for row in rows}) == (mode == "train")
    assert sum(row.matmul_flops for row in rows) == real.matmul_flops
    assert sum(row.flops for row in rows) == real.flops
    if mode == "train" and not cpu_fuses_grouped_heads():
        pytest.skip("this torch runs the real model's attention unfused, which copies other tensors")
    assert sum(row.bytes for row in rows) == pytest.approx(real.bytes, rel=1e-3)


def test_a_saved_profile_keeps_its_work():
    profile = ridgeline.load(FIXTURES / "profile-1.json")
    found = predicting.forecast(Step.of_profile(profile), choice.resolve("L4"), "eager")
    assert (found.flops, found.bytes) == (profile.flops, profile.bytes)


def test_communication_keeps_its_measured_time():
    step = Step.of_profile(ridgeline.load(FIXTURES / "profile-1-trace.json"))
    found = predicting.forecast(step, choice.resolve("B200 SXM"), "graph")
    measured, predicted = ([row.time_s for row in each.rows if row.family == "collective"] for each in (step, found))
    assert predicted == pytest.approx(measured) != []


def test_a_traces_forecast_for_its_own_gpu_is_near_its_kernel_time():
    profile = ridgeline.load(shared("traces/h100_vit_infer.json.gz"))
    found = predicting.forecast(Step.of_profile(profile), profile.hardware, "graph")
    assert found.time_s == pytest.approx(profile.kernel_s, rel=0.3)


@pytest.mark.filterwarnings("ignore::ridgeline.errors.RidgelineWarning")
def test_a_trace_without_shapes_is_refused():
    with pytest.raises(InputError, match="record_shapes=True"):
        Step.of_profile(ridgeline.load(shared("traces/a100_alexnet_noshapes.json.gz")))


def test_weights_come_from_dram_once_the_steps_outgrow_the_cache():
    gpu = choice.resolve("H100 SXM")
    weight_bytes = gpu.capacity_bytes["L2"] // 4
    work = {"flops": 0, "matmul_flops": 0, "bytes": weight_bytes + 1, "persistent_bytes": weight_bytes}
    layer = OpGroup(op="linear", calls=1, **work)
    few, many = (next(predicting.time_ops([layer] * count, predicting.model_of(gpu))).floor for count in (4, 8))
    assert (few.level, few.time_s) == ("L2", pytest.approx(weight_bytes / gpu.bandwidth["L2"]))
    assert (many.level, many.time_s) == ("DRAM", pytest.approx(weight_bytes / gpu.bandwidth["DRAM"]))
