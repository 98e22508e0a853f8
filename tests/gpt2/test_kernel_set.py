import inspect

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from ridgeline.gpt2.cpu import CpuKernels
from ridgeline.gpt2.kernel_set import KernelSet
from ridgeline.kernels.huge_pages import HUGE_PAGE

from .twins import batch_of, kernels, step, trainer_of

VIEWS = {"alias", "as_strided", "detach", "lift_fresh", "numpy_T", "permute", "resolve_conj", "resolve_neg", "slice"}


def signatures(cls):
    return {name: inspect.signature(getattr(cls, name)) for name in dir(cls) if not name.startswith("_")}


def test_the_cpu_set_is_the_whole_interface_and_no_more():
    assert signatures(CpuKernels) == signatures(KernelSet)


@pytest.mark.parametrize("tied", [True, False])
def test_a_step_runs_no_torch_compute_and_allocates_no_tensor(tied):
    k, trainer = kernels(), trainer_of(2, 9, tie_word_embeddings=tied)
    batches = [batch_of(2, 9, seed=seed) for seed in range(2)]
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, record_shapes=True) as recording:
        step(k, trainer, batches)
    events = recording.events()
    rest = [(event.name, event.input_shapes[:1]) for event in events if event.name.removeprefix("aten::") not in VIEWS]
    assert rest == [("aten::copy_", [[2, 9]])] * 4  # each batch's tokens and targets
    assert not any(event.cpu_memory_usage for event in events)


@pytest.mark.parametrize("shape", [(3, 5), (3, HUGE_PAGE // 4 + 1)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_buffers_start_as_zeros_and_can_be_cleared_in_part(shape, dtype):
    x = kernels().zeros(*shape, dtype=dtype)
    assert (x.shape, x.dtype, x.is_contiguous(), x.data_ptr() % 64) == (shape, dtype, True, 0)
    assert not x.any()
    kernels().clear(x.fill_(1)[1])
    assert x.sum(1).tolist() == [shape[1], 0, shape[1]]
