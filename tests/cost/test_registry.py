import pytest
import torch

import ridgeline
from ridgeline.cost.registry import RULES


@torch.library.custom_op("ridgeline_test::scale", mutates_args=())
def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
    return torch.from_numpy(x.numpy() * factor)


@scale.register_fake
def _(x, factor):
    return torch.empty_like(x)


@pytest.fixture(autouse=True)
def _forget_rules():
    yield
    RULES.pop("ridgeline_test::scale", None)


def test_a_custom_op_is_unknown_and_not_zero():
    x = torch.ones(8)
    with pytest.warns(ridgeline.RidgelineWarning, match="ridgeline_test::scale"):
        work = ridgeline.count(lambda: scale(x, 2.0))
    assert (work.flops, work.bytes, work.uncosted) == (None, None, ("ridgeline_test::scale",))


def test_a_custom_op_is_listed_with_its_time():
    x = torch.ones(64, 64)
    profile = ridgeline.profile(lambda: scale(x @ x, 2.0))
    (row,) = [row for row in profile.rows if row.op == "ridgeline_test::scale"]
    assert (row.flops, row.bytes, row.floor_s, row.recoverable_s, row.bound) == (None,) * 5
    assert profile.uncosted_s == row.time_s > 0
    assert profile.matmul_flops == 2 * 64**3


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_users_rule_gets_the_arguments(device):
    @ridgeline.rule("ridgeline_test::scale")
    def cost(x, factor):
        return ridgeline.Work(flops=int(factor) * x.numel(), bytes=2 * x.nbytes)

    x = torch.ones(4, 8, device=device)
    assert ridgeline.count(lambda: scale(x, 3.0)) == ridgeline.Work(flops=96, bytes=256)


@pytest.mark.parametrize("result", [7, ridgeline.Work(flops=-1), ridgeline.Work(bytes=float("nan"))])
def test_a_rule_that_returns_nonsense_is_named(result):
    ridgeline.rule("ridgeline_test::scale")(lambda x: result)
    with pytest.raises(ridgeline.InputError, match="The rule for ridgeline_test::scale"):
        ridgeline.count(lambda: scale(torch.ones(2), 1.0))


def test_the_decorator_needs_a_name():
    with pytest.raises(ridgeline.InputError, match="name of an op"):
        ridgeline.rule(lambda x: None)
