"""`ridgeline.accelerate`"""

from types import MethodType
from typing import TypeVar

import torch
from torch import nn

from ridgeline import native
from ridgeline.acceleration import policies
from ridgeline.acceleration.backends import TORCH
from ridgeline.acceleration.recognition import Kind, recognise
from ridgeline.acceleration.rotation import Rotated, rebuilt
from ridgeline.acceleration.routed import Routed, Settings, unsuited
from ridgeline.errors import InputError, first_line
from ridgeline.kernels.ops.linear.packing import stored_dtype

Model = TypeVar("Model", bound=nn.Module)
SHARED = ("_parameters", "_buffers", "_non_persistent_buffers_set")  # so that replacing one shows in both models
_REGISTRIES = {name for name, value in vars(nn.Module()).items() if isinstance(value, dict | set)}
TRIED_ROWS = tuple(2**power for power in range(15))


def accelerate(model: Model, *, weights: torch.dtype | str = torch.float32) -> Model:
    """A twin of `model` for inference on the CPU, which shares its parameters and leaves it as it was.

    `weights` may be bfloat16 or int8, to round the copies that its linear layers read.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"accelerate takes a torch.nn.Module, not a {type(model).__name__}.")
    if any(hasattr(each, "_orig_mod") or isinstance(each, torch.jit.ScriptModule) for each in model.modules()):
        raise InputError("accelerate can't see into a compiled or scripted module. Accelerate first, then compile.")
    settings = Settings({}, stored_dtype("accelerate", "weights", weights))
    twins = twins_of(model)
    kinds = {}
    for twin in twins.values():
        if isinstance(vars(twin).get("forward"), Routed | Rotated):
            del twin.forward
        if kind := recognise(twin):
            if reason := next(filter(None, map(unsuited, twin.parameters())), None):
                settings.say(reason)
            else:
                kinds[twin] = kind
    # An activation has no tensors to say where it runs, so it follows the rest.
    if settings.said and all(kind.op.startswith("gelu") for kind in kinds.values()):
        kinds = {}
    try:
        settings.policies = {op: policies.policy(op) for op in dict.fromkeys(kind.op for kind in kinds.values())}
    except (native.BuildError, InputError) as error:
        settings.say(f"its kernels can't be built: {first_line(error.__cause__ or error)}. Install gcc or clang")
        kinds = {}
    for twin, kind in kinds.items():
        if _ever_leaves_torch(routed := Routed(_twin(twin), kind, settings), kind):
            twin.forward = routed
    for twin in twins.values() if kinds else ():
        if "forward" not in vars(twin) and rebuilt(type(twin).forward):
            twin.forward = Rotated(twin)
    return twins[id(model)]  # type: ignore[return-value]


def _ever_leaves_torch(routed: Routed, kind: Kind) -> bool:
    """If not, even asking would be a loss."""
    weight = routed.layer._parameters.get("weight")
    width = 1024 if weight is None else weight.shape[0 if kind.transposed else -1]
    return bool(width) and any(routed.choose((rows, width)) != TORCH for rows in TRIED_ROWS)


def _twin(module: nn.Module) -> nn.Module:
    twin = object.__new__(type(module))
    for name, value in vars(module).items():
        private = name in _REGISTRIES and name not in SHARED
        vars(twin)[name] = value.copy() if private else value
    twin.training = False
    return twin


def twins_of(model: nn.Module) -> dict[int, nn.Module]:
    """A copy of each module, by the original's id, with the same tensors and its own tables of children and hooks."""
    twins = {id(module): _twin(module) for module in model.modules()}
    for twin in twins.values():
        twin._modules = {name: child if child is None else twins[id(child)] for name, child in twin._modules.items()}
        vars(twin).pop("_compiled_call_impl", None)  # it calls the original
        for name, value in vars(twin).items():
            if isinstance(value, MethodType) and id(value.__self__) in twins:
                vars(twin)[name] = MethodType(value.__func__, twins[id(value.__self__)])
    return twins
