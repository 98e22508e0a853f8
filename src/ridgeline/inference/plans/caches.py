"""A KV cache that a model concatenates to at every token. Its tensors become views of larger ones, and grow in place.

Only the newest view may grow, so every earlier one keeps its values, and two continuations of one cache stay apart.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ridgeline.inference.graphs.nodes import Node
from ridgeline.inference.graphs.sizes import Dim, Size, is_same

END = "ridgeline_end"  # an attribute of the storage: how far its first row is filled, in elements


def room(length: int) -> int:
    """It changes seldom as a cache grows, and leaves a window that slides a sixteenth of its length to move in."""
    step = 1 << max(6, length.bit_length() - 3)
    return -(-(length + length // 16 + 16) // step) * step


def room_for(length: Dim) -> Dim:
    return length.named(f"room({length.formula})", room(length.now)) if type(length) is Size else room(length)


class Kept(NamedTuple):
    """An output that is all or part of a cache with more positions."""

    joined: Node
    start: Dim


def kept(node: Node, dtype: torch.dtype) -> Kept | None:
    start, axis = 0, node.ndim - 2
    if node.op == "slice" and node.facts[0] == axis and is_same(node.facts[2], 1):
        node, start = node.inputs[0], node.facts[1]
    if node.op != "cat" or node.facts[0] != axis or axis < 1:
        return None
    old = node.inputs[0]
    return Kept(node, start) if old.op == "input" and old.dtype is dtype else None


def extended(old: Tensor, shape: tuple[int, ...], strides: tuple[int, ...]) -> Tensor:
    """With that shape, starting with `old`, and with more positions than it that are yet to be written."""
    row, start = strides[-2], old.storage_offset()
    if old.stride() == strides:
        end = old.untyped_storage().__dict__.pop(END, None)  # at once, so that no two threads both get it
        if end == start + old.shape[-2] * row and (end := start + shape[-2] * row) <= strides[-3]:
            old.untyped_storage().__dict__[END] = end
            return old.as_strided(shape, strides)
    whole = torch.zeros((*shape[:-2], strides[-3] // row, row), dtype=old.dtype, device="cpu")
    whole[..., : old.shape[-2], :] = old
    whole.untyped_storage().__dict__[END] = shape[-2] * row
    return whole.as_strided(shape, strides)
