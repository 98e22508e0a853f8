"""Converts an op's arguments, as torch's profiler holds them, into our own records."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from ridgeline.capture.internals import tensors
from ridgeline.capture.internals.profiling import TensorMetadata, address
from ridgeline.records import Arg, Sparse, Tensor
from ridgeline.records.ops import ITEM_BYTES, LazyArgs

RENAMED = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64", "qint32": "int32"}


@cache
def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name.startswith(("float8", "float4")):
        return "fp8" if name.startswith("float8") else "fp4x2"
    name = RENAMED.get(name, name)
    return name if name in ITEM_BYTES else "int8"  # quantised and sub-byte types


def describe(tensor: torch.Tensor) -> Tensor:
    """As the profiler would have recorded it."""
    strided = tensor.layout == torch.strided
    real = strided and not isinstance(tensor, tensors.FakeTensor) and tensors.has_storage(tensor)
    storage = tensor.untyped_storage().data_ptr() if real else None
    strides = tensor.stride() if strided else None
    dtype = dtype_name(tensor.dtype)
    return Tensor(
        tuple(tensor.shape), dtype, strides or None, storage or None, tensors.identity(tensor), tensor.device.type
    )


def _argument(value: Any, concrete: Any = None) -> Arg:
    if isinstance(value, TensorMetadata):
        identity, layout = address(value.impl_ptr), value.layout
        if layout not in (torch.strided, tensors.ONEDNN_LAYOUT):
            return Sparse(tuple(value.sizes), dtype_name(value.dtype), identity)
        # A oneDNN tensor hides its buffer, but has it to itself.
        storage = address(value.storage_data_ptr) if layout == torch.strided else identity
        strides = tuple(value.strides) or None
        return Tensor(tuple(value.sizes), dtype_name(value.dtype), strides, storage, identity, value.device.type)
    if isinstance(value, list):
        return [_argument(item) for item in value]
    value = concrete if value is None else value
    return value if isinstance(value, bool | int | float | complex | list) else None


class LiveArgs(LazyArgs):
    """`sightings` are fuller records of some of the tensors, made while the op ran."""

    def __init__(self, fields: Any, flat_event: Any, arity: int | None, sightings: Sequence[Tensor | Sparse]) -> None:
        self._fields, self._flat_event, self._arity, self._sightings = fields, flat_event, arity, sightings

    def _parse(self) -> list[Arg]:
        # The tree has tensors and scalars; only the flat list has lists of numbers, such as a stride.
        concrete = self._flat_event.concrete_inputs() if self._flat_event else []
        inputs = self._fields.inputs
        # TorchScript and torch.func call from a stack, and all of it is recorded. The op's own arguments are on top.
        first = 0 if self._arity is None else max(0, len(inputs) - self._arity)
        args = [_argument(inputs[i], *concrete[i : i + 1]) for i in range(first, len(inputs))]
        if not self._sightings:
            return args
        seen = {(t.identity, t.shape): t for t in reversed(self._sightings)}
        return [seen.get((a.identity, a.shape), a) if isinstance(a, Tensor | Sparse) else a for a in args]
