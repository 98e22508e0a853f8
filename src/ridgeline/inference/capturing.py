"""Traces one call, makes its plan, and checks the plan against what torch computed."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ridgeline.errors import first_line
from ridgeline.inference.graphs.nodes import HALVES
from ridgeline.inference.graphs.sizes import Dim, Size, formula, now
from ridgeline.inference.graphs.state import State
from ridgeline.inference.graphs.structures import Flat, Outcome, Uncapturable, stand_in
from ridgeline.inference.graphs.tracer import CURRENT, Tracer
from ridgeline.inference.packed_weight import PackedWeight
from ridgeline.inference.plans.compiling import compiled
from ridgeline.inference.plans.plan import Arena, Plan, Stopped

# Of an output's norm. These catch a wrong plan, and not rounding, which a deep model can magnify a hundred times.
# torch rounds every activation of a 16-bit model, and is then no better a reference than this.
TOLERANCE, PACKED_TOLERANCE, HALVES_TOLERANCE = 0.03, 0.3, 1.0
SAMPLED = 2**16


class Disagreed(Exception):
    """The plan didn't give what torch did. With other values it may, as after a tie."""


class _Symbols:
    """Numbers that are equal now share a symbol. 0 and 1 get none, since they broadcast and lay out differently."""

    def __init__(self, tracer: Tracer, *, is_fixed: bool) -> None:
        self.numbers: list[Dim] = []
        self._tracer, self._is_fixed, self._by_value = tracer, is_fixed, dict[int, Size]()

    def number(self, value: int) -> Dim:
        if value > 1 and not self._is_fixed and value not in self._by_value:
            self._by_value[value] = Size(
                {(name := f"n{len(self._by_value)}",): 1}, value, self._tracer.graph.conditions
            )
            self._tracer.graph.conditions[f"{name} > 1"] = None
        self.numbers.append(self._by_value.get(value, value))
        return self.numbers[-1]

    def tensor(self, t: Tensor) -> Tensor:
        return self._tracer.given(t, [self.number(size) for size in t.shape])


def _described(tracer: Tracer, args: Any, kwargs: dict[str, Any]) -> str:
    def one(t: Tensor) -> str:
        return f"[{', '.join(map(formula, tracer.node_of(t).shape))}]"

    direct = [one(t) for t in args if isinstance(t, Tensor)]
    direct += [f"{name} {one(t)}" for name, t in kwargs.items() if isinstance(t, Tensor)]
    return ", ".join(direct + ([f"{more} more tensors"] if (more := len(tracer.inputs) - len(direct)) > 0 else []))


def _agree(ours: Any, theirs: Any, tolerance: float) -> bool:
    if not isinstance(theirs, Tensor):
        return bool(ours == now(theirs))
    if ours.shape != theirs.shape or ours is theirs:
        return ours is theirs
    a, b = (t.flatten()[:: t.numel() // SAMPLED | 1].double() for t in (ours, theirs))
    if not theirs.is_floating_point():  # a near tie may go either way
        return bool((a != b).sum() <= max(1, tolerance * len(a)))
    a, b = (t.nan_to_num().clamp(-1e30, 1e30) for t in (a, b))
    return bool((a - b).norm() <= tolerance * b.norm() + 1e-5 * len(b) ** 0.5)


def _trace(forward: Callable[..., Any], tracer: Tracer, state: State, args: Any, kwargs: dict[str, Any]) -> Any:
    CURRENT.tracer = tracer
    try:
        with state.undone_on_failure():
            with tracer:
                result = forward(*args, **kwargs)
            if tracer.has_raised:
                raise Uncapturable("it catches an error from torch")
            if not state.is_unchanged():
                raise Uncapturable("each call changes an attribute or a variable")
        return result
    finally:
        CURRENT.tracer = None


def capture(
    forward: Callable[..., Any],
    state: State,
    arguments: tuple[Any, dict[str, Any]],
    call: Flat,
    arena: Arena,
    *,
    rigid: bool,
) -> tuple[Plan, list[Any]]:
    """The plan, and the leaves that it gives for this call. The arguments and the model are left as they were."""
    tracer = Tracer({id(t): t for t in state.tensors()}, rigid=rigid)
    symbols = _Symbols(tracer, is_fixed=state.reach.asks_for_types)
    (args, kwargs), records = stand_in(arguments, symbols.tensor, symbols.number)
    outcome, description = Outcome(records), _described(tracer, args, kwargs)
    outcome.record(_trace(forward, tracer, state, args, kwargs))
    try:
        plan = compiled(tracer, outcome, symbols.numbers, description, rigid=rigid)
    except (NotImplementedError, RecursionError) as error:
        raise Uncapturable(f"its graph can't be laid out ({first_line(error)})") from error
    theirs, outcome.leaves = outcome.leaves, []
    has_halves = tracer.halves or any(t.dtype in HALVES for t in call.tensors)
    is_rounded = any(isinstance(t, PackedWeight) and t.scales is not None for t in tracer.graph.held)
    tolerance = HALVES_TOLERANCE if has_halves else PACKED_TOLERANCE if is_rounded else TOLERANCE
    state.hold(tracer.graph.held)
    tracer.forget()
    try:
        ours = plan.run(call, sizes, arena) if (sizes := plan.sizes(call.numbers)) else None
    except Stopped:
        ours = None
    misses = sum(not _agree(a, b, tolerance) for a, b in zip(ours or (), theirs, strict=False))
    if ours is None or misses > (len(ours) // 2 if has_halves else 0):
        raise Disagreed
    return plan, ours
