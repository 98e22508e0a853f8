"""The tensors of a frozen twin, which are all its own."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ridgeline.capture.internals.module_tables import buffers_of, parameters_of
from ridgeline.errors import InputError
from ridgeline.inference import loans
from ridgeline.inference.packed_weight import PackedWeight, packed_parameter


def read_directly(model: nn.Module) -> Iterator[nn.Module]:
    """Layers that torch doesn't call: it hands their weights to a fused op, which would unpack them each time."""
    for module in model.modules():
        if isinstance(module, nn.MultiheadAttention):
            yield module.out_proj
        elif isinstance(module, nn.TransformerEncoderLayer) and getattr(module.self_attn, "batch_first", False):
            yield from module.children()


def _tensors(module: nn.Module) -> Iterator[Tensor]:
    values = *parameters_of(module).values(), *buffers_of(module).values(), *vars(module).values()
    return (value for value in values if isinstance(value, Tensor))


@torch.inference_mode(False)
@torch.no_grad()
def copies(
    model: nn.Module, to_pack: dict[int, bool], stored: torch.dtype, say: Callable[[str], None]
) -> dict[int, Tensor]:
    """One for each tensor, by its id, so that ties hold. `to_pack` says of each weight whether it is [in, out]."""

    def copy(t: Tensor) -> Tensor:
        if id(t) in to_pack:
            try:
                return packed_parameter(t.clone() if isinstance(t, PackedWeight) else t, stored, to_pack[id(t)])
            except InputError as error:  # such as a NaN, which int8 can't hold
                say(f"of this: {str(error).removesuffix('.')}")
        clone = t.detach().clone()
        return nn.Parameter(clone, requires_grad=False) if isinstance(t, nn.Parameter) else clone

    distinct = {id(t): t for module in model.modules() for t in _tensors(module)}
    return {key: copy(t) for key, t in distinct.items()}


def give_memory(layer: nn.Module, state: dict[str, Any], prefix: str, _: object) -> None:
    """A state dict's hook. Savers such as safetensors read a tensor's bytes at its address."""
    for name, parameter in parameters_of(layer).items():
        if (entry := state.get(prefix + name)) is not parameter and isinstance(entry, PackedWeight):
            loans.settle(entry._as_stored())
            state[prefix + name] = entry.with_memory()
