"""The tensors of a frozen twin, which are all its own."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ridgeline.capture.internals.module_tables import buffers_of, parameters_of
from ridgeline.errors import InputError
from ridgeline.inference import loans
from ridgeline.inference.packed_weight import PackedWeight, packed_parameter
from ridgeline.inference.recognition import Kind
from ridgeline.kernels.ops.linear import packing

SMALL_SHARE = 1 / 6  # of the largest layer


def _read_directly(model: nn.Module) -> Iterator[nn.Module]:
    """Layers that torch doesn't call: it hands their weights to a fused op, which would unpack them each time."""
    for module in model.modules():
        if isinstance(module, nn.MultiheadAttention):
            yield module.out_proj
        elif isinstance(module, nn.TransformerEncoderLayer) and getattr(module.self_attn, "batch_first", False):
            yield from module.children()


def formats(
    model: nn.Module, kinds: Mapping[nn.Module, Kind], stored: torch.dtype
) -> dict[int, tuple[bool, torch.dtype]]:
    """For each weight to pack, by its id: whether it is [in, out], and its format. Unrounded, it keeps its dtype.

    The vocabulary gets at least 8 bits, and so do small layers, such as grouped keys and values: they cost few bytes,
    and their errors count for as much as a large layer's.
    """
    uncalled = set(_read_directly(model))
    heads = [module for module in model.modules() if isinstance(module, nn.Embedding)]
    heads += [getattr(module, "lm_head", None) for module in model.modules()]  # type: ignore[misc]
    vocabulary = {id(getattr(head, "weight", None)) for head in heads}
    linears = {
        parameters_of(layer)["weight"]: kind
        for layer, kind in kinds.items()
        if kind.op == "linear" and layer not in uncalled
    }
    largest, found = max((each.numel() for each in linears if id(each) not in vocabulary), default=0), {}
    for weight, kind in linears.items():
        if weight.numel():
            is_sensitive = id(weight) in vocabulary or weight.numel() < SMALL_SHARE * largest
            least = torch.int8 if stored is packing.INT4 and is_sensitive else stored
            found[id(weight)] = kind.transposed, weight.dtype if stored is torch.float32 else least
    return found


def _tensors(module: nn.Module) -> Iterator[Tensor]:
    values = *parameters_of(module).values(), *buffers_of(module).values(), *vars(module).values()
    return (value for value in values if isinstance(value, Tensor))


@torch.inference_mode(False)
@torch.no_grad()
def copies(
    model: nn.Module, to_pack: dict[int, tuple[bool, torch.dtype]], say: Callable[[str], None]
) -> dict[int, Tensor]:
    """One for each tensor, by its id, so that ties hold. `to_pack` is from `formats`."""

    def copy(t: Tensor) -> Tensor:
        if id(t) in to_pack:
            transposed, stored = to_pack[id(t)]
            try:
                return packed_parameter(
                    t._exactly()[0] if isinstance(t, PackedWeight) else t, stored, transposed, t.dtype
                )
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
