"""Which overload of its op an event ran, and what follows from that."""

from functools import cache
from typing import Any

import torch

from ridgeline.capture.internals import exists, find
from ridgeline.capture.internals.profiling import TORCH_OP, TensorMetadata

ARE_RECORDED = exists(find("torch._C._profiler:_ProfilerEvent.overload_name"))  # torch 2.6 records only the op
SCRIPT_SCOPE = find("torch._C._profiler:RecordScope.TORCHSCRIPT_FUNCTION")
NUMBERS = ("int", "SymInt", "float", "bool", "number")


def facts(name: str, event: Any) -> tuple[int | None, bool]:
    """How many arguments it takes, and whether it does nothing but call other ops."""
    return _facts(name, event.overload_name if ARE_RECORDED else inferred(event))


def _full_name(name: str, overload: str) -> str:
    return f"{name}.{overload}" if overload else name


@cache
def _facts(name: str, overload: str) -> tuple[int | None, bool]:
    try:
        arity = len(torch._C._get_schema(name, overload).arguments)
        key = "CompositeImplicitAutograd"
        return arity, bool(torch._C._dispatch_has_kernel_for_dispatch_key(_full_name(name, overload), key))
    except RuntimeError:  # it isn't an operator
        return None, False


def _sizes(inputs: list[Any]) -> list[object]:
    return [value.sizes if isinstance(value, TensorMetadata) else None for value in inputs]


def inferred(event: Any) -> str:
    """From the arguments. TorchScript and `torch.func` call from a stack, and leave others before the op's own."""
    inputs, caller = event.extra_fields.inputs, event.parent
    if caller is None or caller.tag != TORCH_OP:
        return _best_fit(event.name, tuple(map(type, inputs)), False)
    if caller.name == event.name:
        arity, _ = _facts(event.name, overload := inferred(caller))
        if arity and len(inputs) > arity and _sizes(inputs[-arity:]) == _sizes(caller.extra_fields.inputs[-arity:]):
            return overload
    return _best_fit(event.name, tuple(map(type, inputs)), caller.extra_fields.scope == SCRIPT_SCOPE)


@cache
def _best_fit(name: str, kinds: tuple[type, ...], is_scripted: bool) -> str:
    def fit(schema: Any) -> tuple[object, ...]:
        parameters = [str(parameter.type) for parameter in schema.arguments]
        misfits = sum(not _takes(*pair) for pair in zip(reversed(parameters), reversed(kinds), strict=False))
        by_axis_name = "name" in schema.overload_name.lower()  # the profiler records no strings, so these always fit
        unlikely_out = is_scripted and any(parameter.is_out for parameter in schema.arguments)
        return misfits, by_axis_name, unlikely_out, -len(parameters)

    schemas = [
        schema
        for schema in torch._C._jit_get_schemas_for_operator(name)
        if len(schema.arguments) <= len(kinds) and torch._C._dispatch_has_kernel(_full_name(name, schema.overload_name))
    ]
    return str(min(schemas, key=fit).overload_name) if schemas else ""


def _takes(parameter: str, kind: type) -> bool:
    """The profiler has None for whatever isn't a tensor, a list of them or a number."""
    if kind is TensorMetadata:
        return parameter in ("Tensor", "Optional[Tensor]")
    if kind is list:
        return "List" in parameter
    if kind is type(None):
        return parameter not in ("Tensor", *NUMBERS)
    return parameter.removeprefix("Optional[").removesuffix("]") in NUMBERS
