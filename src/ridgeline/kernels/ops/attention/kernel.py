"""The operator ridgeline::attention, and its peers."""

import ctypes
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ridgeline.errors import InputError
from ridgeline.kernels import checks, rungs
from ridgeline.kernels.contenders import Array, Contenders, top_rung
from ridgeline.kernels.dispatch import Kernel
from ridgeline.kernels.ops.softmax.kernel import numpy_softmax

Strides = ctypes.c_int64 * 9


def reference(q: Tensor, k: Tensor, v: Tensor, causal: bool = False, scale: float | None = None) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale, enable_gqa=True)


def _rows_dense(t: Tensor) -> Tensor:
    """Heads that were split from one projection, or cut from a cache, are read where they lie."""
    return t if t.stride(3) == 1 and t.data_ptr() % checks.FLOAT_BYTES == 0 else checks.dense(t)


def _run(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None, out: Tensor) -> None:
    (B, H, Tq, D), (_, Hkv, Tk, Dv) = q.shape, v.shape
    if Tk == 0:
        out.zero_()
        return
    q, k, v = _rows_dense(q), _rows_dense(k), _rows_dense(v)
    strides = Strides(*q.stride()[:3], *k.stride()[:3], *v.stride()[:3])
    attend = rungs.function("attention/flash.c", "attention")
    pointers = out.data_ptr(), q.data_ptr(), k.data_ptr(), v.data_ptr(), strides
    scale = D**-0.5 if scale is None else scale
    rungs.check_status(attend(*pointers, B, H, Hkv, Tq, Tk, D, Dv, causal, scale, torch.get_num_threads()))


_KERNEL = Kernel("attention", "Tensor q, Tensor k, Tensor v, bool causal, float? scale", _run, reference)


def attention(
    q: Tensor, k: Tensor, v: Tensor, causal: bool = False, scale: float | None = None, *, out: Tensor | None = None
) -> Tensor:
    """On [B, H, T, D]. k and v may have fewer heads, each shared by a group of q's, and another T.

    As in torch, `causal` lets query i see keys 0 to i, and `scale` is 1 / sqrt(D) unless given.
    """
    for name, value in (("q", q), ("k", k), ("v", v)):
        checks.floats("attention", name, value, ("B", "H", "T", "D"))
    (B, H, T, D), Hkv = q.shape, k.shape[1]
    if k.shape[0] != B or k.shape[3] != D or v.shape[:3] != k.shape[:3]:
        raise InputError(
            f"attention: the shapes {list(q.shape)}, {list(k.shape)} and {list(v.shape)} don't fit. "
            "k needs q's B and D, and v needs k's B, H and T."
        )
    if H and (Hkv == 0 or H % Hkv):
        raise InputError(f"attention: q's {H} heads can't be shared equally among k's {Hkv}. Check their shapes.")
    if D == 0 and v.shape[3]:
        raise InputError(f"attention: q has the shape {list(q.shape)}, which leaves nothing to compare keys by.")
    if not isinstance(causal, int):
        raise InputError(f"attention: causal must be True or False, not a {type(causal).__name__}.")
    scale = None if scale is None else checks.number("attention", "scale", scale)
    return _KERNEL((B, H, T, v.shape[3]), out, (q, k, v), bool(causal), scale)


def _numpy(out: Array, q: Array, k: Array, v: Array) -> Array:
    T, D = q.shape[-2:]
    mask, scores = np.triu(np.full((T, T), -np.inf, np.float32), 1), np.empty((T, T), np.float32)
    for head in np.ndindex(q.shape[:2]):
        np.matmul(q[head] * D**-0.5, k[head].T, out=scores)
        scores += mask
        np.matmul(numpy_softmax(scores, scores), v[head], out=out[head])
    return out


ATTENTION = Contenders(
    reference=partial(reference, causal=True),
    torch=lambda out, q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    numpy=_numpy,
    top=top_rung("flash", "register tiles, online softmax; threads", partial(attention, causal=True)),
)
