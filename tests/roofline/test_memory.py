"""A profile's memory, against closed forms and the allocator's own records."""

import gc
import linecache
from collections import Counter, deque

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import ridgeline
from ridgeline.roofline import following, live, sampling

MEMORY_KINDS = ("memory-growth", "needless-gradients", "retained-graph")
WIDTH, BATCH = 256, 128
ROW = 4 * WIDTH * BATCH  # one activation
PARAMETERS = 3 * (WIDTH + 1) * WIDTH


@pytest.fixture(autouse=True)
def _brief_timing(monkeypatch):
    monkeypatch.setattr(live, "MAX_ROUNDS", live.MIN_ROUNDS)
    monkeypatch.setattr(live, "BLOCK_S", 0.01)
    monkeypatch.setattr(following, "SAMPLING_S", 0.01)
    monkeypatch.setattr(sampling.Sampler, "run_on", lambda *_: None)


def profile_of(step):
    return ridgeline.profile(step, hardware="L4")  # which spares measuring this machine


def mlp():
    return nn.Sequential(*(layer for _ in range(3) for layer in (nn.Linear(WIDTH, WIDTH), nn.ReLU())))


@pytest.fixture
def model():
    return mlp()


@pytest.fixture
def x():
    return torch.randn(BATCH, WIDTH)


@pytest.fixture
def update(model):
    optimizer = torch.optim.Adam(model.parameters())

    def update(loss, **options):
        optimizer.zero_grad()
        loss.backward(**options)
        optimizer.step()

    return update


def by_kind(profile):
    totals = Counter()
    for part in profile.memory:
        totals[part.kind] += part.bytes
    assert totals.total() == profile.peak_memory_bytes
    peak = max(profile.memory_curve, key=lambda point: sum(point.bytes.values()))
    assert +Counter(peak.bytes) == totals
    return totals


def text_at(placed):
    assert placed.file.endswith("test_memory.py")
    return linecache.getline(__file__, placed.line).strip()


def about_memory(profile):
    return [finding for finding in profile.findings if finding.kind in MEMORY_KINDS]


def top(profile, kind, text):
    """A function may be meant to record gradients, so that finding is only first among those about memory."""
    finding = next(each for each in profile.findings if kind != "needless-gradients" or each.kind in MEMORY_KINDS)
    assert (finding.kind, text_at(finding)) == (kind, text)
    return finding


@pytest.mark.parametrize("zeroed", ["first", "between", "last"])
def test_adam_holds_sixteen_bytes_a_parameter(model, zeroed):
    optimizer, x = torch.optim.Adam(model.parameters()), torch.randn(2, WIDTH)

    def step():
        zeroed == "first" and model.zero_grad()
        loss = model(x).sum()
        zeroed == "between" and optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        zeroed == "last" and optimizer.zero_grad()

    profile = profile_of(step)
    totals = by_kind(profile)
    assert totals["parameters"] == totals["gradients"] == 4 * PARAMETERS
    assert totals["optimizer state"] == 8 * PARAMETERS + 6 * 4  # and a count of steps for each tensor
    for kind in ("parameters", "gradients", "optimizer state"):
        assert {part.module for part in profile.memory if part.kind == kind} == {"0", "2", "4"}
    assert (profile.memory_growth_bytes, about_memory(profile)) == (0, [])
    times_s = [point.at_s for point in profile.memory_curve]
    assert times_s == sorted(times_s) and (times_s[0], times_s[-1]) == (0, profile.wall_s)
    assert {point.phase for point in profile.memory_curve} >= {"forward", "backward", "optimizer"}


def test_the_peak_is_the_allocators_and_has_last_steps_gradients(model, update):
    x = torch.randn(4096, WIDTH)

    def step():
        loss = model(x).square().mean()
        update(loss)

    profile = profile_of(step)
    model.zero_grad()
    with torch.profiler.profile(profile_memory=True) as oracle:
        step(), step()
    records = sorted((e.start_ns(), e.nbytes()) for e in oracle.profiler.kineto_results.events() if e.nbytes())
    allocated = torch.tensor([nbytes for _, nbytes in records]).cumsum(0).max()
    assert profile.peak_memory_bytes == pytest.approx(12 * PARAMETERS + x.nbytes + allocated, abs=64)
    assert profile.memory_curve[0].bytes["gradients"] == 4 * PARAMETERS
    saved = [part for part in profile.memory if part.kind == "activations" and part.module in ("1", "3", "5")]
    assert [(part.bytes, text_at(part)) for part in saved] == [(x.nbytes, "loss = model(x).square().mean()")] * 3


def test_a_frozen_heap_hides_nothing(model, update):
    x = torch.randn(2, WIDTH)
    update(model(x).sum())
    gc.freeze()
    try:
        totals = by_kind(profile_of(lambda: update(model(x).sum())))
    finally:
        gc.unfreeze()
    assert [totals[kind] // PARAMETERS for kind in ("parameters", "gradients", "optimizer state")] == [4, 4, 8]


def test_tensors_that_the_step_leaves_alone_are_not_its_own(model, x):
    other = mlp()
    other(x).sum().backward()
    profile = profile_of(torch.no_grad()(lambda: model(x)))
    assert by_kind(profile) == {"parameters": 4 * PARAMETERS, "activations": 2 * ROW, "other": ROW}
    assert not about_memory(profile)


def test_a_recorded_block_has_its_memory_and_may_go_backward_later(model, x):
    with ridgeline.record() as run:
        loss = model(x).sum()
    assert by_kind(run.profile)["parameters"] == 4 * PARAMETERS
    assert (run.profile.memory_growth_bytes, about_memory(run.profile)) == (None, [])
    loss.backward()


@pytest.mark.parametrize("retain", [False, True])
def test_a_hoarded_loss(model, x, update, retain):
    losses, values = [], []

    def step():
        loss = model(x).mean()
        update(loss, retain_graph=retain)
        values.append(loss.item())
        losses.append(loss)

    profile = profile_of(step)
    finding = top(profile, "memory-growth", "losses.append(loss)")
    assert finding.at_stake_s == 0 and f"test_memory.py:{finding.line - 3}," in finding.detail
    assert finding.at_stake_bytes == profile.memory_growth_bytes == 4 + retain * 3 * ROW


@pytest.mark.parametrize("passes", [1, 2])
def test_a_retained_graph_is_needed_only_by_a_second_pass(model, x, passes):
    def step():
        loss = model(x).mean()
        for _ in range(passes):
            loss.backward(retain_graph=True)

    found = [(each.kind, text_at(each), each.at_stake_bytes) for each in about_memory(profile_of(step))]
    expected = ("retained-graph", "loss.backward(retain_graph=True)", pytest.approx(3 * ROW, abs=8))
    assert found == [expected] * (passes == 1)


def test_a_running_total(model, x, update):
    total = 0

    def step():
        nonlocal total
        loss = model(x).mean()
        update(loss)
        total += loss

    top(profile_of(step), "memory-growth", "total += loss")


def test_a_hidden_state_that_is_never_detached(x):
    cell, state = nn.GRUCell(WIDTH, WIDTH), None

    def step():
        nonlocal state
        state = cell(x, state)
        torch.autograd.grad(state.sum(), state, retain_graph=True)

    finding = next(each for each in profile_of(step).findings if each.kind == "memory-growth")
    assert text_at(finding) == "state = cell(x, state)" and finding.at_stake_bytes >= 3 * ROW


def test_hoarded_outputs(model, x):
    history = {"outputs": []}

    @torch.no_grad()
    def step():
        output = model(x)
        history["outputs"].append(output.cpu())

    profile = profile_of(step)
    assert top(profile, "memory-growth", 'history["outputs"].append(output.cpu())').at_stake_bytes == ROW
    assert profile.memory_growth_bytes == ROW


def test_outputs_that_are_concatenated(model):
    everything, x = torch.empty(0, WIDTH), torch.randn(16, WIDTH)

    @torch.no_grad()
    def step():
        nonlocal everything
        everything = torch.cat([everything, model(x)])

    (finding,) = about_memory(profile_of(step))
    assert (text_at(finding), finding.at_stake_bytes) == ("everything = torch.cat([everything, model(x)])", x.nbytes)


@pytest.mark.parametrize("length", [2, 10**5])
def test_scalars_and_queues_are_no_leak(model, x, update, length):
    values, detached, last = [], [], {}
    recent = deque(maxlen=length)

    def step():
        output = model(x)
        update(loss := output.mean())
        values.append(loss.item())
        detached.append(loss.detach())
        recent.append(output.detach())
        last["loss"] = loss

    assert not about_memory(profile_of(step))


def test_a_kv_cache_is_no_leak():
    class Decoder(nn.Module):
        cache = torch.empty(0, 4096)

        def forward(self, x):
            self.cache = torch.cat([self.cache, x])

    decoder, x = Decoder(), torch.ones(1, 4096)
    profile = profile_of(lambda: decoder(x))
    assert (profile.memory_growth_bytes, about_memory(profile)) == (x.nbytes, [])


def test_inference_without_no_grad(model, x):
    def step():
        output = model.eval()(x)
        return output.argmax(-1)

    finding = top(profile_of(step), "needless-gradients", "output = model.eval()(x)")
    assert finding.at_stake_bytes == 2 * ROW  # the third is its result
    assert not about_memory(profile_of(torch.inference_mode()(step)))
    model.requires_grad_(False)
    assert not about_memory(profile_of(step))


def test_a_missing_no_grad_comes_before_the_growth_that_it_causes(model, x):
    outputs = []
    found = profile_of(lambda: outputs.append(model(x[:32]).mean(0))).findings
    assert [each.kind for each in found[:2]] == ["needless-gradients", "memory-growth"]


@pytest.mark.parametrize("detached", [False, True])
def test_a_teacher_without_no_grad(model, x, update, detached):
    teacher = mlp()

    def step():
        target = teacher(x)
        update(F.mse_loss(model(x), target.detach() if detached else target))

    finding = top(profile_of(step), "needless-gradients", "target = teacher(x)")
    assert finding.at_stake_bytes == 2 * ROW and (finding.at_stake_s == 0) == detached


def test_a_critic_that_gradients_pass_through_needs_its_graph(model, x, update):
    critic = mlp()
    assert not about_memory(profile_of(lambda: update(critic(model(x)).mean())))
