"""What torch keeps to itself about a tensor: its identity, its storage, its wrappers, and fake ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import torch
from torch import Tensor

from ridgeline.capture.internals import find

FAKE_MODULE = "torch._subclasses.fake_tensor"
if TYPE_CHECKING:
    from torch._subclasses.fake_tensor import FakeTensor as FakeTensor
    from torch._subclasses.fake_tensor import FakeTensorMode as FakeTensorMode
else:
    FakeTensor, FakeTensorMode = find(f"{FAKE_MODULE}:FakeTensor"), find(f"{FAKE_MODULE}:FakeTensorMode")
fake_mode_of = find(f"{FAKE_MODULE}:maybe_get_fake_mode")
NEEDS_VALUES = tuple(
    find(f"{FAKE_MODULE}:{cause}Exception")
    for cause in ("DataDependentOutput", "DynamicOutputShape", "UnsupportedOperator", "UnsupportedFakeTensor")
)

ONEDNN_LAYOUT = find("torch:_mkldnn")
NO_TORCH_FUNCTION = find("torch._C:_disabled_torch_function_impl")
no_torch_functions = find("torch._C:DisableTorchFunction")
storage_address = find("torch._C:_data_address")  # unlike data_ptr, it leaves a copy-on-write tensor uncopied
has_storage = find("torch._C:_has_storage")
increment_versions = find("torch._C:_increment_version")
mark_copy_on_write = find("torch:Tensor._lazy_clone")
is_copy_on_write = find("torch._C:_is_cow_tensor")
as_subclass = find("torch:Tensor._make_subclass")
coo_indices, coo_values = find("torch:Tensor._indices"), find("torch:Tensor._values")  # coalesced or not
_functorch = find("torch._C:_functorch")


def identity(tensor: Tensor) -> int:
    """As the profiler records it."""
    return tensor._cdata


def version(tensor: Tensor) -> int:
    return tensor._version


def node_of(tensor: Tensor) -> Any:
    """Its grad_fn, or a view's base's. Asking a view whose base has changed makes a node, which renumbers the rest."""
    return (tensor if tensor._base is None else tensor._base).grad_fn


def node_number(node: Any) -> int:
    """As the profiler records it for the op that made the node, and for the node's own run."""
    return int(node._sequence_nr())


def storage_users(tensor: Tensor) -> int:
    return torch._C._storage_Use_Count(tensor.untyped_storage()._cdata)


def jagged_parts(tensor: Any) -> tuple[int, Tensor]:
    """Its ragged axis, and its values."""
    return tensor._ragged_idx, tensor._values


def unwrapped(tensor: Tensor) -> tuple[Tensor, dict[int, int]]:
    """From `torch.func`'s wrappers, with the size of the axis that each level of `vmap` hides."""
    batches = {}
    while _functorch.is_functorch_wrapped_tensor(tensor):
        inner = _functorch.get_unwrapped(tensor)
        if _functorch.is_batchedtensor(tensor):
            batches[_functorch.maybe_get_level(tensor)] = inner.shape[_functorch.maybe_get_bdim(tensor)]
        tensor = inner
    return tensor, batches


@cache
def _no_kernels() -> Any:
    return torch._C.DispatchKeySet(torch._C._parse_dispatch_key("CustomRNGKeyId"))  # type: ignore[arg-type]


def without_memory(cls: type, *view: Any, **options: Any) -> Any:
    """An instance of a subclass, from sizes, strides and an offset. Asking for its address raises.

    `plain.data = instance` asks it nothing, and takes its null address and its dispatch keys. Its extra key ranks below
    __torch_dispatch__ and has no kernels, so an op on that plain tensor raises where it would crash.
    """
    tensor: Tensor = Tensor._make_wrapper_subclass(cls, *view, **options, _extra_dispatch_keys=_no_kernels())  # type: ignore[misc]
    torch._C._set_throw_on_mutable_data_ptr(tensor)
    return tensor


class _Forgetful(dict[Any, Any]):
    def get(self, key: object, default: Any = None) -> Any:
        return default if torch.is_inference_mode_enabled() else super().get(key, default)


@contextmanager
def uncached_fake_ops() -> Iterator[None]:
    """Under `inference_mode` a fake conv2d or einsum shows its parts only when it misses torch's cache."""
    with patch.object(FakeTensorMode, "cache", _Forgetful(), create=True):
        yield
