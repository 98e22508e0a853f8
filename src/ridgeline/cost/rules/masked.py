"""Attention whose mask is more than a flag: biases, block masks, windows, and sequences packed end to end."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import fmean

from ridgeline.cost.registry import builtin
from ridgeline.cost.rules.attention import HINTED, backward_of, over_pairs, pairs
from ridgeline.cost.traffic import Cost, Unknown, leading
from ridgeline.records import Arg, Tensor


@builtin("attention", " ".join(HINTED))
def hinted(q: Tensor, k: Tensor, v: Tensor, unmasked: int) -> Cost:
    out = q.like((*q.shape[:-1], v.shape[-1]))
    return over_pairs(q, (k, v), out, unmasked, kv_heads=leading(k, 2), queries=q.shape[-2], keys=k.shape[-2])


@builtin("attention", " ".join(f"{name}_backward" for name in HINTED))
def hinted_backward(q: Tensor, k: Tensor, v: Tensor, unmasked: int) -> Cost:
    """Takes the forward call's arguments."""
    return backward_of(hinted(q, k, v, unmasked), (q, k, v))


def _lengths(offsets: Tensor, tokens: int, longest: Arg) -> list[int]:
    """The offsets are data, which only a live capture has. Without it, they are known if nothing is ragged."""
    if offsets.values is not None:
        return [end - start for start, end in pairwise(offsets.values)]
    sequences = offsets.numel() - 1
    if sequences == 1 or (type(longest) is int and sequences * longest == tokens):
        return [tokens // sequences] * sequences
    raise Unknown


def tokens_first(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    offsets: Sequence[Arg] = (None, None),
    longest: Sequence[Arg] = (None, None),
    causal: Arg,
    window: Sequence[Arg] = (),
    lower_right: bool = True,
    used_keys: Arg = None,
    paged: Arg = None,
    bias: Arg = None,
) -> Cost:
    """As FlashAttention takes it: [B, T, H, D], or [all tokens, H, D] with offsets. A negative window is none."""
    if causal is None:
        raise Unknown
    left, right = (side if type(side) is int else -1 for side in (*window, None, None)[:2])
    if isinstance(offsets[0], Tensor):
        queries = _lengths(offsets[0], q.shape[-3], longest[0])
        if isinstance(used_keys, Tensor):
            keys = list(used_keys.values or ())
        elif isinstance(offsets[1], Tensor) and paged is None:
            keys = _lengths(offsets[1], k.shape[-3], longest[1])
        else:
            raise Unknown
    elif q.ndim == 4 and used_keys is None:
        queries, keys = [q.shape[1]] * q.shape[0], [k.shape[1]] * q.shape[0]
    else:
        raise Unknown
    sizes = list(zip(queries, keys, strict=True))
    unmasked = sum(pairs(*size, left=left, right=0 if causal else right, lower_right=lower_right) for size in sizes)
    # A window leaves the oldest keys unread. Sequences may share pages, so only the longest is sure to be distinct.
    seen = [min(n_keys, n_queries + left) if left >= 0 else n_keys for n_queries, n_keys in sizes]
    tokens = sum(seen) if paged is None else max(seen, default=0)
    cached = [t if (n := tokens * t.shape[-2] * t.shape[-1]) >= t.numel() else t.part(n) for t in (k, v)]
    out = q.like((*q.shape[:-1], v.shape[-1]))
    kv_heads, unmasked = len(sizes) * k.shape[-2], unmasked * q.shape[-2]
    return over_pairs(q, (*cached, bias), out, unmasked, kv_heads=kv_heads, queries=fmean(queries), keys=fmean(keys))


def _flash(q: Tensor, k: Tensor, v: Tensor, cu_q: Arg, cu_k: Arg, max_q: Arg, max_k: Arg, *rest: Arg) -> Cost:
    _, causal, _, _, left, right, used, _, pages = (*rest, *[None] * 9)[:9]
    offsets, longest, window = (cu_q, cu_k), (max_q, max_k), (left, right)
    return tokens_first(
        q, k, v, offsets=offsets, longest=longest, causal=causal, window=window, used_keys=used, paged=pages
    )


def _efficient(q: Tensor, k: Tensor, v: Tensor, bias: Arg, *rest: Arg) -> Cost:
    """Its masks are 0 for none, 1 for causal from the top left, and 2 for causal from the bottom right."""
    _, mask, _, _, used, window = rest[4:10]
    left = window - 1 if type(window) is int and window else None
    causal = None if mask is None else mask != 0
    return tokens_first(
        q,
        k,
        v,
        offsets=rest[:2],
        longest=rest[2:4],
        causal=causal,
        window=(left,),
        lower_right=mask != 1,
        used_keys=used,
        bias=bias,
    )


def _cudnn(*args: Tensor) -> Cost:
    if args[4] is None:  # then its heads come first, and the op that calls it has a rule
        raise Unknown
    return tokens_first(
        *args[:3], bias=args[3], offsets=args[4:6], longest=args[6:8], causal=args[10], lower_right=False
    )


def _varlen(q: Tensor, k: Tensor, v: Tensor, *rest: Arg) -> Cost:
    _, _, _, _, causal, _, window, _, used, pages = (*rest, *[None] * 10)[:10]
    sides = window if isinstance(window, list) else ()
    return tokens_first(
        q, k, v, offsets=rest[:2], longest=rest[2:4], causal=causal, window=sides, used_keys=used, paged=pages
    )


def _dao(q: Tensor, k: Tensor, v: Tensor, dropout: Arg, scale: Arg, causal: Arg, left: Arg, right: Arg = None) -> Cost:
    """The flash-attn package's own ops."""
    if left is None:
        raise Unknown
    return tokens_first(q, k, v, causal=causal, window=(left, right))


def _dao_varlen(q: Tensor, k: Tensor, v: Tensor, *rest: Arg) -> Cost:
    pages, _, used = (*rest[12:], None, None, None)[:3]
    return tokens_first(
        q, k, v, offsets=rest[:2], longest=rest[2:4], causal=rest[6], window=rest[7:9], used_keys=used, paged=pages
    )


def _going_back(forward: Callable[..., Cost], *positions: int | None) -> Callable[..., Cost]:
    """Each takes the output's gradient, and then q, k and v. The forward op's other arguments are at `positions`."""

    def formula(*args: Tensor) -> Cost:
        rest = (None if at is None or at >= len(args) else args[at] for at in positions)
        return backward_of(forward(*args[1:4], *rest), args[1:4], args[0])

    return formula


# The ops that may take offsets, which a live capture looks at.
PACKED: dict[str, Callable[..., Cost]] = {
    "aten::_flash_attention_forward": _flash,
    "aten::_flash_attention_backward": _going_back(_flash, 6, 7, 8, 9, 10, 11, None, None, 15, 16),
    "aten::_efficient_attention_forward": _efficient,
    "aten::_efficient_attention_backward": _going_back(_efficient, 4, 6, 7, 8, 9, None, 14, None, None, None, 18),
    "aten::_cudnn_attention_forward": _cudnn,
    "aten::_cudnn_attention_backward": _going_back(_cudnn, 8, 9, 10, 11, 12, None, None, 14),
    "torch_attn::_varlen_attn": _varlen,
    "torch_attn::_varlen_attn_out": lambda out, *args: _varlen(*args),
    "torch_attn::_varlen_attn_backward": _going_back(_varlen, 6, 7, 8, 9, 10, 12, 13),
    "flash_attn::_flash_attn_varlen_forward": _dao_varlen,
    "flash_attn::_flash_attn_varlen_backward": _going_back(_dao_varlen, *range(9, 18)),
}
for name, formula in PACKED.items():
    builtin("attention", name)(formula)
builtin("attention", "flash_attn::_flash_attn_forward")(_dao)
builtin("attention", "flash_attn::_flash_attn_backward")(_going_back(_dao, *range(9, 14)))
