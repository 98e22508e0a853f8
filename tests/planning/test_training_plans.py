import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ridgeline
from ridgeline import InputError

H100, PEAK = "H100 SXM", 989.4e12
PARAMETERS = 8_030_261_248  # Llama 3 8B's
FULL = {
    "gpus": 8,
    "seq": 4096,
    "micro_batch": 1,
    "accumulate": 4,
    "tp": 1,
    "pp": 1,
    "shard": "full",
    "recompute": "none",
}


def one(path, hardware=H100, **given):
    return ridgeline.plan_training(path, hardware=hardware, **FULL | given)[0]


@pytest.mark.parametrize(
    ("shard", "bytes_a_parameter"), [("none", 16), ("zero1", 4 + 12 / 8), (2, 2 + 14 / 8), ("FSDP", 2)]
)
def test_the_state_is_as_in_the_zero_paper(model, shard, bytes_a_parameter):
    plan = one(model("8b"), shard=shard)
    assert sum(plan.memory[part] for part in ("weights", "gradients", "optimizer")) == pytest.approx(
        bytes_a_parameter * PARAMETERS
    )
    assert plan.fits == (bytes_a_parameter < 4)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    degrees=st.tuples(*[st.sampled_from([1, 2, 8])] * 3),
    seq=st.integers(1, 2**17),
    batch=st.tuples(st.integers(1, 64), st.integers(1, 64)),
    shard=st.sampled_from(["none", "optimizer", "gradients", "full"]),
    recompute=st.sampled_from(["none", "selective", "full"]),
)
def test_any_layout_adds_up_and_stays_above_its_floor(model, degrees, seq, batch, shard, recompute):
    (dp, tp, pp), (size, count) = degrees, batch
    layout = {"gpus": dp * tp * pp, "tp": tp, "pp": pp, "micro_batch": size, "accumulate": count}
    plan = one(model("8b"), seq=seq, shard=shard, recompute=recompute, **layout)
    tokens = dp * size * count * seq
    flops = tokens * (6 * (PARAMETERS - 128256 * 4096) + 6 * 32 * 4096 * (seq + 1))
    assert plan.step_s == pytest.approx(plan.compute_s + plan.communication_s + plan.bubble_s)
    assert plan.floor_s == pytest.approx(flops / plan.gpus / PEAK, rel=1e-3)
    assert plan.step_high_s > plan.step_s > plan.step_low_s >= plan.floor_s
    assert (plan.tokens_per_s, plan.utilisation) == pytest.approx(
        (tokens / plan.step_s, plan.floor_s / plan.step_s), rel=1e-3
    )
    assert plan.memory_bytes == sum(plan.memory.values())


def test_recomputing_trades_a_forward_pass_for_memory(model):
    kept, again = (one(model("8b"), recompute=each) for each in ("none", "full"))
    assert 1.2 < again.compute_s / kept.compute_s < 4 / 3
    assert again.memory["activations"] < kept.memory["activations"] / 3


def test_a_pipelines_bubble_is_its_stages_over_its_micro_batches(model):
    plan = one(model("70b"), gpus=8, pp=8, accumulate=14, shard="none")
    assert 7 / 14 < plan.bubble_s / plan.compute_s < 1.3 * 7 / 14  # the head makes the stages unequal


def test_a_slow_network_exposes_the_gathering_of_weights(model):
    fast, slow = (one(model("8b"), gpus=16, network_gbps=each) for each in (400, 5))
    assert (
        slow.communication_s
        > 4 * 3 * 2 * PARAMETERS * (15 / 16) / (8 * 5e9 / 8) - slow.compute_s
        > 10 * fast.communication_s
    )


def test_adapters_train_a_70b_on_one_gpu(model):
    lora, qlora = (
        one(model("70b"), gpus=1, seq=1024, recompute="full", lora_rank=16, weights=each) for each in (None, "int4")
    )
    assert (lora.fits, qlora.fits) == (False, True)
    assert qlora.memory["optimizer"] == 12 * 207_093_760  # as PEFT counts them on all linear layers
    assert qlora.memory["weights"] == pytest.approx(39.5e9, rel=0.02)


def test_the_search_beats_every_given_layout_and_prices_a_budget(model):
    plans = ridgeline.plan_training(model("8b"), hardware=H100, gpus=8, seq=4096, global_batch=48, tokens=1e9, prices=2)
    rates = [plan.tokens_per_s for plan in plans]
    assert rates == sorted(rates, reverse=True)
    assert {(plan.fits, plan.micro_batch * plan.accumulate * plan.dp) for plan in plans} == {(True, 48)}
    assert rates[0] >= max(one(model("8b"), accumulate=6 * tp, tp=tp).tokens_per_s for tp in (1, 2, 4))
    assert (plans[0].hours, plans[0].cost) == pytest.approx((1e9 / rates[0] / 3600, 16 * 1e9 / rates[0] / 3600))


def test_what_does_not_fit_gets_ways_out_that_do(model):
    plans = ridgeline.plan_training(model("70b"), hardware=H100, gpus=8, seq=4096)
    assert "doesn't fit" in plans.verdict
    assert plans.notes[0] == "It would fit with --gpus 16 or with --lora-rank 16."


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"gpus": 6, "tp": 4}, "no multiple"),
        ({"seq": None}, "--seq"),
        ({"shard": "zero4"}, "--shard takes"),
        ({"weights": "int4"}, "Add --lora-rank"),
        ({"global_batch": 7}, "--global-batch 7"),
        ({"tokens": 1, "steps": 1}, "not both"),
        ({"tokens": -1}, "above 0"),
    ],
)
def test_mistakes(model, given, message):
    with pytest.raises(InputError, match=message):
        one(model("8b"), **given)


def test_any_model_scales_from_its_profile(tmp_path):
    net, x = torch.nn.Sequential(torch.nn.Conv1d(512, 512, 3), torch.nn.ReLU()), torch.randn(2, 512, 8)
    optimizer, nbytes = torch.optim.Adam(net.parameters()), 4 * (512 * 512 * 3 + 512)

    def step():
        optimizer.zero_grad()
        net(x).sum().backward()
        optimizer.step()

    step()
    with ridgeline.record() as run:
        step()
    run.profile.save(path := tmp_path / "step.json")
    alone, many = (
        ridgeline.plan_training(path, hardware="L4", gpus=gpus, shard="none", steps=1000)[0] for gpus in (1, 8)
    )
    assert [many.memory[part] for part in ("weights", "gradients", "optimizer")] == pytest.approx(
        [nbytes, nbytes, 2 * nbytes], rel=1e-3
    )
    assert (alone.communication_s, alone.compute_s) == (0, many.compute_s)
    assert many.step_s > 2 * (7 / 8) * nbytes / 31.5e9
    assert many.hours == pytest.approx(many.step_s / 3.6)
    with pytest.raises(InputError, match="--tp can't change it"):
        ridgeline.plan_training(path, hardware="L4", gpus=8, tp=2)
