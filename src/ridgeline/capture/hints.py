"""Adds to a capture what the profiler doesn't record: a mask's structure, sequences' lengths, a sparse tensor's size.

Each hint leaves a numbered event. What it stands for is worked out once the capture has ended, and so takes none of
the step's time.
"""

import itertools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial, wraps
from typing import Any
from unittest.mock import patch

import torch
from torch.nn.attention import bias, flex_attention

from ridgeline.capture import torchscript
from ridgeline.capture.arguments import describe
from ridgeline.capture.internals import dispatch_events, profiling, tensors
from ridgeline.capture.internals.compiler import never_compiled
from ridgeline.capture.internals.dispatcher import intercepted, unrecorded, without_modes
from ridgeline.capture.internals.profiling import Mark
from ridgeline.cost import forwarding
from ridgeline.cost.rules import attention, masked, sparse
from ridgeline.errors import warn
from ridgeline.hardware.library import operator
from ridgeline.records import Arg, Sparse, Tensor

TICKET = "#hint"
SIGHTING = "ridgeline.sighting"  # the event that tells more of its parents' arguments
MASK_CHUNK = 2**24  # pairs evaluated at once

Resolve = Callable[[], list[Arg] | None]


class Hints:
    """Of one capture."""

    def __init__(self) -> None:
        self._tickets = itertools.count()
        self._pending: dict[str, Resolve] = {}

    def mark(self, name: str, resolve: Resolve) -> Mark:
        self._pending[ticket := f"{name}{TICKET}{next(self._tickets)}"] = resolve
        return Mark(ticket)

    def arguments(self, ticket: str) -> list[Arg] | None:
        """None if they depend on values that aren't there, as in fake and meta tensors."""
        with without_modes(), suppress(RuntimeError, AssertionError, KeyError):
            return self._pending.pop(ticket)()
        return None

    @contextmanager
    def giving(self, *, detailed: bool) -> Iterator[None]:
        with ExitStack() as undo:
            for owner, name, replacement in _patches():
                undo.enter_context(patch.object(owner, name, replacement))
            undo.enter_context(torchscript.visible())
            undo.enter_context(profiling.custom_ops_dispatched())
            undo.enter_context(dispatch_events.recorded())
            undo.enter_context(profiling.without_sharding_rehearsals())
            if detailed:
                undo.enter_context(_peeking())
            _active.append(self)
            undo.callback(_active.pop)
            yield


_active: list[Hints] = []


def _hinted(original: Callable[..., Any], name: str, hint: Callable[..., Resolve | None]) -> Callable[..., Any]:
    @never_compiled
    def mark(args: Any, kwargs: Any) -> Mark | None:
        with unrecorded():
            resolve = hint(*args, **kwargs) if _active else None
        return resolve and _active[-1].mark(name, resolve)

    @wraps(original)
    def hinted(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not (event := mark(args, kwargs)):
            return original(*args, **kwargs)
        with event:
            return original(*args, **kwargs)

    return hinted


def _marked(original: Callable[..., Any], name: str) -> Callable[..., Any]:
    @never_compiled
    def marked(*args: Any, **kwargs: Any) -> Any:
        with Mark(name):
            return original(*args, **kwargs)

    return marked


def _new_bias(cls: type[torch.Tensor], *_: Any, **__: Any) -> torch.Tensor:
    """torch can't make one under a dispatch mode. Its own data is never used."""
    with without_modes(), unrecorded():
        return torch.Tensor.__new__(cls, 0)


@cache
def _patches() -> list[tuple[Any, str, Any]]:
    """The same objects each time, so that compiled code which calls them isn't compiled again and again."""
    wrappers: dict[profiling.Site, Callable[[Any], Any]] = {
        profiling.CAUSAL_BIAS: lambda found: staticmethod(_hinted(found, attention.BIASED, _causal_bias)),
        profiling.Site(bias.CausalBias, "__new__"): lambda _: staticmethod(_new_bias),
        profiling.FLEX_ATTENTION: lambda found: _hinted(found, attention.FLEX, _flex),
        profiling.JAGGED_ATTENTION: lambda found: _hinted(found, attention.JAGGED, _jagged),
        profiling.RECOMPUTATION_STOPS: lambda found: _marked(found, forwarding.STOPPED),
        profiling.RESULT_IS_REUSED: lambda found: _marked(found, forwarding.REUSED),
    }
    if lacking := [site for site in wrappers if not site.exists()]:
        warn(f"torch {torch.__version__} lacks {lacking[0]}, so masked attention or checkpointing may be miscounted.")
    return [(*site, wrap(getattr(*site))) for site, wrap in wrappers.items() if site not in lacking]


def _operands(*given: torch.Tensor) -> tuple[list[Tensor], int] | None:
    """With the axes that `vmap` hides in front, and how many samples those make. None for a subclass's tensors."""
    found, batches = [], dict[int, int]()
    for wrapped in given:
        tensor, own = tensors.unwrapped(wrapped)
        batches |= own
        if hasattr(tensor, "__tensor_flatten__"):
            return None
        shape = math.prod(own.values()), *wrapped.shape
        found.append(describe(tensor)._replace(shape=shape, strides=None) if own else describe(tensor))
    return found, math.prod(batches.values())


def _causal_bias(query: Any, key: Any, value: Any, attn_mask: Any, *_: Any, **__: Any) -> Resolve | None:
    queries, keys = attn_mask.seq_len_q, attn_mask.seq_len_kv
    if attn_mask.variant != bias.CausalVariant.LOWER_RIGHT or queries == keys:
        return None  # torch calls its own causal attention
    if not (operands := _operands(query, key, value)):
        return None
    pairs = operands[1] * math.prod(query.shape[:-2]) * attention.pairs(queries, keys, right=0)
    return lambda: [*operands[0], pairs]


def _kept(mask_mod: Any, buffers: Any, heads: tuple[int, int], rows: range, keys: int, device: Any) -> int:
    def shifted(b: Any, h: Any, i: Any, j: Any) -> Any:
        return mask_mod(b, h, i + rows.start, j, *buffers)

    return int(flex_attention.create_mask(shifted, *heads, len(rows), keys, device).sum())


def _flex(op: Any, query: Any, key: Any, value: Any, score_mod: Any, block_mask: Any, *rest: Any, **named: Any) -> Any:
    if not (operands := _operands(query, key, value)):
        return None
    buffers = rest[3] if len(rest) > 3 else named.get("mask_mod_other_buffers", ())
    (B, H, queries, _), keys = query.shape, key.shape[2]
    blocks, mask_mod = block_mask[2], block_mask[-1]  # the first has a mask's own batch and heads, which may be 1
    copies = operands[1] * B * H // math.prod(blocks.shape[:2])
    device = "cpu" if blocks.is_meta or not torch.cuda.is_initialized() else blocks.device

    def resolve() -> list[Arg]:
        if mask_mod is flex_attention.noop_mask:
            return [*operands[0], operands[1] * B * H * queries * keys]
        rows, pairs = max(1, MASK_CHUNK // (math.prod(blocks.shape[:2]) * keys)), 0
        for first in range(0, queries, rows):
            pairs += _kept(mask_mod, buffers, blocks.shape[:2], range(first, min(first + rows, queries)), keys, device)
        return [*operands[0], copies * pairs]

    return resolve


def _jagged(
    query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: Any = 0, is_causal: Any = False, **_: Any
) -> Any:
    if not all(t.is_nested and t.dim() == 4 and tensors.jagged_parts(t)[0] == 2 for t in (query, key, value)):
        return None  # torch refuses it, or calls dense attention
    packed = [describe(tensors.jagged_parts(t)[1]) for t in (query, key, value)]  # [H, all tokens, D]
    bounds = [(t.lengths(), t.offsets()) for t in (query, key)]

    def resolve() -> list[Arg]:
        lengths = [(offsets.diff() if given is None else given).tolist() for given, offsets in bounds]
        right = 0 if is_causal else -1
        each = (attention.pairs(*both, right=right, lower_right=False) for both in zip(*lengths, strict=True))
        return [*packed, packed[0].shape[0] * sum(each)]

    return resolve


def _sparse(tensor: torch.Tensor) -> Resolve | None:
    if tensor.layout == torch.sparse_coo:
        indices, values = [tensors.coo_indices(tensor)], tensors.coo_values(tensor)
    elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        indices, values = [tensor.crow_indices(), tensor.col_indices()], tensor.values()
    elif tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        indices, values = [tensor.ccol_indices(), tensor.row_indices()], tensor.values()
    else:
        return None
    whole = describe(tensor)
    found = Sparse(whole.shape, whole.dtype, whole.identity, describe(values), tuple(map(describe, indices)))
    return lambda: [found]


def _offsets(*args: Any) -> Resolve:
    """The short vectors of integers among an op's arguments. They are copied now, and read once nothing is timed."""
    vectors = [t for t in args if type(t) is torch.Tensor and t.dim() == 1 and t.dtype in (torch.int32, torch.int64)]
    kept = [(describe(t), t.clone()) for t in vectors if not t.is_meta]
    return lambda: [tensor._replace(values=tuple(copy.tolist())) for tensor, copy in kept]


@contextmanager
def _peeking() -> Iterator[None]:
    inside = threading.local()

    def peek(hint: Callable[..., Resolve | None], *args: Any) -> None:
        if _active and not getattr(inside, "a_peek", False):
            inside.a_peek = True
            try:
                with unrecorded(), torch.no_grad():
                    resolve = hint(*args)
            finally:
                inside.a_peek = False
            if resolve:
                with _active[-1].mark(SIGHTING, resolve):
                    pass

    with ExitStack() as undo:
        for name, hint in (dict.fromkeys(sparse.PARTS, _sparse) | dict.fromkeys(masked.PACKED, _offsets)).items():
            if op := operator(name):
                undo.enter_context(intercepted(op.default, partial(peek, hint)))
        yield
