"""Lays a linear layer's weights out once, in the order in which the kernel reads them."""

import ctypes
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn.functional import pad

from ridgeline.capture.internals.compiler import outside_graphs
from ridgeline.errors import InputError
from ridgeline.kernels import checks, huge_pages, rungs

INT4: torch.dtype = torch.int4  # type: ignore[attr-defined]
FORMATS = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16", torch.int8: "int8", INT4: "int4"}
INTEGERS = (torch.int8, INT4)
ROUNDING = "linear/int4_rounding.c"
GROUP = 16  # integer weights are padded to a multiple of this, and in int4 so many share a multiplier
BATCH_FLOATS = 2**18  # rows are converted this many weights at a time, so that no second copy is ever whole


@dataclass(frozen=True, eq=False, repr=False)
class Packed:
    """A copy of a weight, for `linear`. Its layout depends on the CPU, so save the weight and not this.

    Panels are [out / columns, in, columns] of floats, [out / columns, in / 2, columns, 2] of int8, or for int4
    [out / columns, in / 16, 9 * columns] bytes, as int4.c describes.
    """

    shape: tuple[int, int]  # [out, in]
    _panels: Tensor
    _scales: Tensor | None

    @property
    def dtype(self) -> torch.dtype:
        return format_of(self._panels)

    @property
    def columns(self) -> int:
        return columns_of(self._panels)

    @property
    def nbytes(self) -> int:
        return self._panels.nbytes + (0 if self._scales is None else self._scales.nbytes)

    def unpack(self) -> Tensor:
        """The float32 weight that `linear` multiplies by: the original, after any rounding."""
        return unpack(self._panels, self._scales)[: self.shape[0], : self.shape[1]].contiguous()

    def __repr__(self) -> str:
        return f"Packed(shape={list(self.shape)}, dtype={self.dtype})"


def format_of(panels: Tensor) -> torch.dtype:
    return INT4 if panels.dtype is torch.uint8 else panels.dtype


def columns_of(panels: Tensor) -> int:
    return panels.shape[2] // 9 if panels.dtype is torch.uint8 else panels.shape[2]


@cache
def _levels() -> list[int]:
    rungs.function(ROUNDING, "int4_levels")(levels := (ctypes.c_int8 * 16)())
    return list(levels)


def _by_row(panels: Tensor) -> Tensor:
    """[panels, columns, steps, ...]. An int4 step is a group's eight bytes of codes, and then its multiplier."""
    if panels.dtype is torch.uint8:
        columns = columns_of(panels)
        codes = panels[..., : 8 * columns].unflatten(2, (2, columns, 4)).transpose(2, 3).flatten(3)
        panels = torch.cat([codes, panels[..., 8 * columns :, None]], 3)
    return panels.transpose(1, 2)


def _widened(rows: Tensor) -> Tensor:
    """From [rows, steps, ...]."""
    if rows.dtype is not torch.uint8:
        return rows.to(torch.float32, memory_format=torch.contiguous_format, copy=True).flatten(1)
    words = rows[..., :8].unflatten(2, (2, 2, 2)).transpose(3, 4).flatten(3)
    codes = torch.cat([words & 15, words >> 4], 3).flatten(2).int()
    return (torch.tensor(_levels(), dtype=torch.float32, device=rows.device)[codes] * rows[..., 8:]).flatten(1)


def unpack(panels: Tensor, scales: Tensor | None) -> Tensor:
    """With its padding."""
    rows = _widened(_by_row(panels).flatten(0, 1))
    return rows if scales is None else rows.mul_(scales[:, None])


def unpack_rows(packed: Packed, rows: Tensor) -> Tensor:
    """As an embedding looks them up."""
    (N, K), scales, columns = packed.shape, packed._scales, packed.columns
    # Through a table, so that an index in the padding, or below 0, raises what an embedding would.
    at = torch.embedding(torch.arange(N, device=packed._panels.device)[:, None], rows).flatten()
    found = _widened(_by_row(packed._panels)[at // columns, at % columns])[:, :K]
    return (found if scales is None else found * scales[at, None]).reshape(*rows.shape, K)


def source(dtype: torch.dtype) -> str:
    return f"linear/{FORMATS[dtype]}.c"


def stored_dtype(op: str, name: str, dtype: object) -> torch.dtype:
    for known, short in FORMATS.items():
        if dtype in (known, short, str(known).removeprefix("torch.")):
            return known
    raise InputError(f"{op}: {name} must be torch.float32, bfloat16, float16, int8 or int4, not {dtype!r:.40}.")


def panel_columns(dtype: torch.dtype) -> int:
    return int(rungs.function(source(dtype), "panel_columns")())


def panels_shape(N: int, K: int, stored: torch.dtype, columns: int) -> tuple[int, ...]:
    count, groups = -(-N // columns), -(-K // GROUP)
    if stored is INT4:
        return count, groups, 9 * columns
    return (count, groups * GROUP // 2, columns, 2) if stored is torch.int8 else (count, K, columns)


def relaid(packed: Packed) -> Packed:
    """For this CPU, in new memory and with no rounding, wherever it was packed."""
    (N, K), columns = packed.shape, panel_columns(packed.dtype)
    panels, scales = packed._panels, packed._scales
    if columns != packed.columns:
        rows = _by_row(panels).flatten(0, 1)[:N]
        panels = (
            torch.cat([rows, rows.new_zeros(-N % columns, *rows.shape[1:])]).unflatten(0, (-1, columns)).transpose(1, 2)
        )
        if packed.dtype is INT4:
            panels = torch.cat([panels[..., :8].unflatten(3, (2, 4)).transpose(2, 3).flatten(2), panels[..., 8]], 2)
    panels = huge_pages.zeros(panels_shape(N, K, packed.dtype, columns), panels.dtype).copy_(panels)
    return Packed((N, K), panels, None if scales is None else pad(scales[:N], (0, -N % columns)))


def pack(weight: Tensor, dtype: torch.dtype | str = torch.float32) -> Packed:
    """Copies an [out, in] weight for `linear`: as floats, or as int8 or int4 with a scale for each output."""
    return (_pack_uncompiled if is_compiling() else _pack)(weight, dtype)


@torch.inference_mode(False)  # or autograd couldn't save the panels for a backward pass
def _pack(weight: Tensor, dtype: torch.dtype | str) -> Packed:
    is_half = isinstance(weight, Tensor) and weight.dtype in (torch.bfloat16, torch.float16) and weight.ndim == 2
    checks.floats("pack", "weight", weight[:0].float() if is_half else weight, ("out", "in"))
    stored = stored_dtype("pack", "dtype", dtype)
    weight, (N, K), columns = weight.detach(), weight.shape, panel_columns(stored)
    shape, element = panels_shape(N, K, stored, columns), torch.uint8 if stored is INT4 else stored
    panels = huge_pages.zeros(shape, element) if type(weight) is Tensor else weight.new_empty(shape, dtype=element)
    scales = weight.new_zeros(len(panels) * columns, dtype=torch.float32) if stored in INTEGERS else None
    batch = max(1, BATCH_FLOATS // max(1, K * columns))
    for first in range(0, len(panels) if K else 0, batch):
        rows, to = weight[first * columns : (first + batch) * columns], panels[first : first + batch]
        if any(missing := (-K % GROUP * (stored in INTEGERS), -len(rows) % columns)):
            rows = pad(rows, (0, missing[0], 0, missing[1]))
        if scales is None:
            to.copy_(rows.unflatten(0, (-1, columns)).transpose(1, 2))
        else:
            (_to_int8 if stored is torch.int8 else _to_int4)(to, rows.float(), scales[first * columns :][: len(rows)])
    if type(scales) is Tensor and not scales.isfinite().all():
        raise InputError(
            f"pack: the weight holds NaN or infinity, which {FORMATS[stored]} can't. Use float32 or bfloat16."
        )
    return Packed((N, K), panels, scales)


_pack_uncompiled = outside_graphs(_pack)


def _to_int8(panels: Tensor, rows: Tensor, scales: Tensor) -> None:
    """Symmetric: each row's largest magnitude becomes 127."""
    scales.copy_(rows.abs().amax(1) / 127)
    whole = (rows / torch.where(scales > 0, scales, 1)[:, None]).round_().clamp_(-127, 127).to(torch.int8)
    panels.view(torch.int16)[..., 0] = (
        whole.contiguous().view(torch.int16).unflatten(0, (len(panels), -1)).transpose(1, 2)
    )


def _to_int4(panels: Tensor, rows: Tensor, scales: Tensor) -> None:
    """Each row's largest magnitude becomes the top level times 127."""
    scales.copy_(rows.abs().amax(1) / (max(_levels()) * 127))
    if type(panels) is Tensor and type(rows := rows.contiguous()) is Tensor and scales.isfinite().all():
        arrays = (t.data_ptr() for t in (panels, rows, scales))
        rungs.function(ROUNDING, "round_to_int4")(*arrays, len(panels), rows.shape[1], torch.get_num_threads())
