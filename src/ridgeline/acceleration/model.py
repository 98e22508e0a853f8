"""`ridgeline.accelerate`"""

from typing import TypeVar

import torch
from torch import nn

from ridgeline.acceleration import policies
from ridgeline.acceleration.backends import TORCH
from ridgeline.acceleration.recognition import Kind, recognise
from ridgeline.acceleration.references import redirected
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
    if any("_initialize_hook" in vars(each) for each in model.modules()):
        raise InputError("accelerate can't copy a lazy layer that has no shape yet. Run the model once first.")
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
    except InputError as error:
        settings.say(f"its kernels can't be built: {first_line(error.__cause__ or error)}. Install gcc or clang")
        kinds = {}
    for twin, kind in kinds.items():
        if _ever_leaves_torch(routed := Routed(_twin(twin), kind, settings), kind):
            twin.forward = routed
            if _repack not in twin._load_state_dict_post_hooks.values():
                twin.register_load_state_dict_post_hook(_repack)
    rebuilt.cache_clear()  # its copies hold their modules' globals as they were, and some may have been patched since
    for twin in twins.values() if kinds else ():
        if "forward" not in vars(twin) and rebuilt(type(twin).forward):
            twin.forward = Rotated(twin)
    return twins[id(model)]  # type: ignore[return-value]


def _repack(layer: nn.Module, _: object) -> None:
    """For tensors from inference mode, which don't count a load as an edit."""
    if isinstance(layer.forward, Routed):
        layer.forward.forget()


def _ever_leaves_torch(routed: Routed, kind: Kind) -> bool:
    """If not, even asking would be a loss."""
    weight = routed.layer._parameters.get("weight")
    width = 1024 if weight is None else weight.shape[0 if kind.transposed else -1]
    return bool(width) and any(routed.choose((rows, width)) != TORCH for rows in TRIED_ROWS)


def _caches_in_buffers(module: nn.Module) -> bool:
    """As a rotary table that grows with the input does. An attribute says how far, so the two must stay together."""
    grows = "dynamic" in str(getattr(module, "rope_type", "dynamic")) and any("cached" in name for name in vars(module))
    return grows and module._buffers.keys() <= module._non_persistent_buffers_set


def _twin(module: nn.Module) -> nn.Module:
    twin = object.__new__(type(module))
    shared = SHARED[:1] if module._buffers and _caches_in_buffers(module) else SHARED
    for name, value in vars(module).items():
        vars(twin)[name] = value.copy() if name in _REGISTRIES and name not in shared else value
    twin.training = False
    return twin


def twins_of(model: nn.Module) -> dict[int, nn.Module]:
    """A copy of each module, by the original's id, with the same tensors and its own tables of children and hooks."""
    twins = {id(module): _twin(module) for module in model.modules()}
    for twin in twins.values():
        vars(twin).pop("_compiled_call_impl", None)  # it calls the original
        for table in (vars(twin), *(vars(twin).get(name, {}) for name in _REGISTRIES.difference(SHARED))):
            table.update({key: redirected(value, twins) for key, value in table.items()})
    return twins
