"""Lays a linear layer's weights out once, in the order in which the kernel reads them."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.compiler import is_compiling

from ridgeline.capture.internals.compiler import outside_graphs
from ridgeline.errors import InputError
from ridgeline.kernels import checks, huge_pages, rungs

FORMATS = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.int8: "int8"}
BATCH_FLOATS = 2**18  # rows are converted this many weights at a time, so that no second copy is ever whole


@dataclass(frozen=True, eq=False, repr=False)
class Packed:
    """A copy of a weight, for `linear`. Its layout depends on the CPU, so save the weight and not this."""

    shape: tuple[int, int]  # [out, in]
    _panels: Tensor  # [out / columns, in, columns]
    _scales: Tensor | None

    @property
    def dtype(self) -> torch.dtype:
        return self._panels.dtype

    @property
    def nbytes(self) -> int:
        return self._panels.nbytes + (0 if self._scales is None else self._scales.nbytes)

    def unpack(self) -> Tensor:
        """The float32 weight that `linear` multiplies by: the original, after any rounding."""
        return unpack(self._panels, self._scales)[: self.shape[0]]

    def __repr__(self) -> str:
        return f"Packed(shape={list(self.shape)}, dtype={self.dtype})"


def unpack(panels: Tensor, scales: Tensor | None) -> Tensor:
    rows = panels.transpose(1, 2).to(torch.float32, memory_format=torch.contiguous_format, copy=True).flatten(0, 1)
    return rows if scales is None else rows.mul_(scales[:, None])


def unpack_rows(packed: Packed, rows: Tensor) -> Tensor:
    """As an embedding looks them up."""
    panels, scales, columns = packed._panels, packed._scales, packed._panels.shape[-1]
    # Through a table, so that an index in the padding, or below 0, raises what an embedding would.
    at = torch.embedding(torch.arange(packed.shape[0], device=panels.device)[:, None], rows).flatten()
    found = panels[at // columns, :, at % columns].float()
    return (found if scales is None else found * scales[at, None]).reshape(*rows.shape, packed.shape[1])


def source(dtype: torch.dtype) -> str:
    return f"linear/{FORMATS[dtype]}.c"


def stored_dtype(op: str, name: str, dtype: object) -> torch.dtype:
    for known, short in FORMATS.items():
        if dtype in (known, short, str(known).removeprefix("torch.")):
            return known
    raise InputError(f"{op}: {name} must be torch.float32, torch.bfloat16 or torch.int8, not {dtype!r:.40}.")


def panel_columns(dtype: torch.dtype) -> int:
    return int(rungs.function(source(dtype), "panel_columns")())


def pack(weight: Tensor, dtype: torch.dtype | str = torch.float32) -> Packed:
    """Copies an [out, in] weight for `linear`, as float32, bfloat16, or int8 with a scale for each output."""
    return (_pack_uncompiled if is_compiling() else _pack)(weight, dtype)


@torch.inference_mode(False)  # or autograd couldn't save the panels for a backward pass
def _pack(weight: Tensor, dtype: torch.dtype | str) -> Packed:
    checks.floats("pack", "weight", weight, ("out", "in"))
    stored = stored_dtype("pack", "dtype", dtype)
    weight, (N, K), columns = weight.detach(), weight.shape, panel_columns(stored)
    shape = -(-N // columns), K, columns
    panels = huge_pages.zeros(shape, stored) if type(weight) is Tensor else weight.new_empty(shape, dtype=stored)
    scales = weight.new_zeros(len(panels) * columns) if stored == torch.int8 else None
    batch = max(1, BATCH_FLOATS // max(1, K * columns))
    for first in range(0, len(panels) if K else 0, batch):
        rows = weight[first * columns : (first + batch) * columns]
        if missing := -len(rows) % columns:
            rows = torch.nn.functional.pad(rows, (0, 0, 0, missing))
        if scales is not None:
            rows = _quantise(rows, scales[first * columns :][: len(rows)])
        panels[first : first + batch] = rows.unflatten(0, (-1, columns)).transpose(1, 2)
    if type(scales) is Tensor and not scales.isfinite().all():
        raise InputError("pack: the weight holds NaN or infinity, which int8 can't. Use float32 or bfloat16.")
    return Packed((N, K), panels, scales)


_pack_uncompiled = outside_graphs(_pack)


def _quantise(rows: Tensor, scales: Tensor) -> Tensor:
    """Symmetric: each row's largest magnitude becomes 127."""
    scales.copy_(rows.abs().amax(1) / 127)
    return (rows / torch.where(scales > 0, scales, 1)[:, None]).round_().clamp_(-127, 127)
