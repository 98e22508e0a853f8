import gc
import pickle
import weakref
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

from ridgeline.capture import census
from ridgeline.capture.internals.tensors import FakeTensorMode, is_copy_on_write, mark_copy_on_write
from ridgeline.records.census import Owner, Stored


def stored(found, tensor):
    return found.storages.get(tensor.untyped_storage().data_ptr())


def test_each_tensor_has_its_kind_and_module():
    model = nn.Sequential(nn.Linear(8, 4, bias=False), nn.BatchNorm1d(4))
    optimizer = torch.optim.SGD(model.parameters(), lr=1, momentum=0.9)
    model(torch.randn(2, 8)).sum().backward()
    optimizer.step()
    found = census.take([(model[0], "first"), (model[1], "norm")])
    totals = Counter()
    for owner in (owner for each in found.storages.values() for owner in each.owners if owner.module):
        totals[owner.module, owner.kind] += owner.bytes
    trained = ("parameters", "gradients", "optimizer state")
    sizes = {(module, kind): nbytes for module, nbytes in (("first", 128), ("norm", 32)) for kind in trained}
    assert totals == sizes | {("norm", "other"): 2 * 16 + 8}
    assert pickle.loads(pickle.dumps(found)) == found


def test_a_storage_counts_once_and_in_full():
    flat, first, second = torch.zeros(100), nn.Linear(2, 2), nn.Linear(2, 2)
    first.weight = second.weight = nn.Parameter(flat[:4].view(2, 2))
    second.bias = nn.Parameter(flat[4:6])
    corner = torch.zeros(1000)[:1]
    found = census.take([(first, "first"), (second, "second")])
    assert stored(found, flat) == Stored(
        400, "cpu", (Owner("parameters", "first", 16), Owner("parameters", "second", 8))
    )
    assert stored(found, corner) == Stored(4000, "cpu")


@pytest.mark.skipif(not census.MAPS.exists(), reason="only Linux lists its mappings")
def test_a_mapped_file_takes_no_memory_and_shared_memory_does(tmp_path):
    gc.collect()
    before = census.take().bytes_on("cpu")
    mapped = torch.from_numpy(np.memmap(tmp_path / "tokens", np.uint8, "w+", shape=10**7))
    shared, wrapped = torch.zeros(250).share_memory_(), torch.from_numpy(np.zeros(500, np.uint8))
    found = census.take()
    assert [stored(found, each).is_mapped for each in (mapped, shared, wrapped)] == [True, False, False]
    assert found.bytes_on("cpu") - before == 1500


def test_tensors_without_plain_data():
    class Touchy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *_, **__):
            pytest.fail("The census ran the user's code.")

    gc.collect()
    before = census.take().bytes_on("cpu")
    with FakeTensorMode():
        kept = [nn.Linear(1000, 1000)]
    kept += [torch.empty(10**6, device="meta"), nn.LazyLinear(3), nn.Linear.__new__(nn.Linear), torch.empty(0)]
    kept += [torch.eye(10).to_sparse(), torch.zeros(25).as_subclass(Touchy)]
    assert census.take().bytes_on("cpu") - before == 10 * (4 + 2 * 8) + 100


def test_it_leaves_no_trace():
    weight = torch.ones(4, requires_grad=True)
    result, sparse, original = (weight * 2).exp(), torch.eye(3).to_sparse(), torch.ones(3)
    lazy, state = mark_copy_on_write(original), torch.get_rng_state()
    with torch.profiler.profile(profile_memory=True) as profiler:
        found = census.take()
    assert not profiler.events() and torch.equal(state, torch.get_rng_state()) and is_copy_on_write(lazy)
    assert len(found.graphs) >= 1 and len(found.edges) >= 1
    references = [weakref.ref(each) for each in (result, result.untyped_storage(), sparse)]
    del result, sparse
    assert [reference() for reference in references] == [None] * 3


def test_a_heap_of_tensors_is_sampled(monkeypatch):
    monkeypatch.setattr(census, "MAX_TENSORS", 100)
    samples = [torch.zeros(1) for _ in range(1000)]
    found = census.take()
    assert found.tensors >= len(samples) and found.left_out == found.tensors - 100
