"""Which function costs which op."""

import inspect
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from ridgeline.cost.traffic import REAL_PARTS, Cost, Unknown
from ridgeline.errors import InputError
from ridgeline.records import Op, Tensor, Work
from ridgeline.records.contractions import MatmulSize

CPP_KERNEL = "cpp_fused"
F = TypeVar("F", bound=Callable[..., Work | None])


class Rule:
    """A formula over an op's arguments, in schema order. It may leave off the trailing ones.

    A built-in formula that declares a keyword-only `op` also gets the event, to look at its children.
    """

    def __init__(
        self, formula: Callable[..., Work | None], family: str, *, last_resort: bool = False, real_flops: bool = False
    ) -> None:
        self.formula = formula
        self.family = family
        self.last_resort = last_resort  # a fused op: its parts give better rows, where they can be seen
        self._real_flops = real_flops  # otherwise the formula counts operations, whatever their numbers
        parameters = inspect.signature(formula).parameters.values()
        takes_all = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._max_args = None if takes_all else len(positional)
        self._min_args = sum(p.default is p.empty for p in positional)
        self._wants_op = any(p.name == "op" and p.kind is p.KEYWORD_ONLY for p in parameters)

    def _call(self, op: Op) -> Work | None:
        args = list(op.args or ())[: self._max_args]
        args += [None] * (self._min_args - len(args))
        return self.formula(*args, op=op) if self._wants_op else self.formula(*args)

    def cost(self, op: Op) -> Cost | None:
        """None if the arguments weren't recorded, or aren't ones that the formula understands."""
        if op.args is None and self.family != "view":
            return None
        try:
            work = self._call(op)
        except (Unknown, AttributeError, TypeError, ValueError, LookupError, ArithmeticError):
            return None  # a sparse or nested tensor, an unrecorded scalar, an unfamiliar overload
        if not isinstance(work, Cost):
            return None
        return _in_real_flops(work, op) if work.dtype in REAL_PARTS and not self._real_flops else work


def _in_real_flops(cost: Cost, op: Op) -> Cost:
    """A complex multiply-add is 8 FLOPs and a product 6. Anything else takes at least one for each part."""
    factors = sum(t.dtype in REAL_PARTS for t in op.tensors())
    multiplies = op.name in ("aten::mul", "aten::mul_") and factors > 1
    others = (cost.flops - cost.matmul_flops) * (6 if multiplies else 2)
    real = tuple(MatmulSize(s.batch, s.m, 2 * s.n, 2 * s.k) for s in cost.contractions if isinstance(s, MatmulSize))
    return replace(cost, flops=4 * cost.matmul_flops + others, matmul_flops=4 * cost.matmul_flops, contractions=real)


class UserRule(Rule):
    """Its mistakes are the user's to see, so nothing that it raises is caught."""

    def cost(self, op: Op) -> Cost | None:
        if op.args is None or (work := self._call(op)) is None:
            return None
        try:
            figures = work.flops, work.matmul_flops, work.bytes
            flops, matmul_flops, nbytes = (operator.index(round(n)) for n in figures)
            valid = isinstance(work, Work) and min(flops, matmul_flops, nbytes) >= 0
        except (AttributeError, TypeError, ValueError, OverflowError):
            valid = False
        if not valid:
            raise InputError(
                f"The rule for {op.name} returned {work!r:.80}. "
                "It must return ridgeline.Work(flops=..., bytes=...) with no negative figure, or None."
            )
        # The rule doesn't say whose bytes they are. Take the inputs first, and the rest as output.
        reads, left = [], nbytes
        for tensor in op.tensors():
            reads.append(tensor.part(left // tensor.element_size()))
            left -= reads[-1].nbytes
        dtype = reads[0].dtype if reads else None
        output = Tensor((left,), "uint8")
        return Cost(max(flops, matmul_flops), matmul_flops, nbytes, (), tuple(reads), (output,), dtype)


RULES: dict[str, Rule] = {}


def lookup(name: str) -> Rule | None:
    """torch.compile names each kernel afresh, so those go by their kind: triton_poi_... is triton::poi."""
    if name in RULES or not name.startswith(("triton_", CPP_KERNEL)):
        return RULES.get(name)
    return RULES.get("::".join(name.split("_")[:2]))


def qualified(names: str) -> list[str]:
    """An autograd function's event has its class's name, with no namespace."""
    return [name if "::" in name or name[0].isupper() else f"aten::{name}" for name in names.split()]


# Ops with kernels of their own that nonetheless only call other ops.
BY_PARTS = frozenset(
    qualified(
        "_embedding_bag_backward _new_zeros_with_same_feature_meta _unsafe_masked_index block_diag dist allclose "
        "_unsafe_masked_index_put_accumulate _chunk_cat linalg_pinv as_strided_copy as_strided_scatter diagonal_copy "
        "expand_copy narrow_copy unfold_copy normal _euclidean_dist "
        "fsdp::all_gather_copy_in fsdp::chunk_cat fsdp::split_with_sizes_copy"
    )
)


def builtin(family: str, names: str, *, last_resort: bool = False, real_flops: bool = False) -> Callable[[F], F]:
    """Registers one of our own formulas for space-separated names, in `aten` unless they say otherwise."""

    def register(formula: F) -> F:
        ours = Rule(formula, family, last_resort=last_resort, real_flops=real_flops)
        # Our own kernels' rules come with their folders, and so may come after the user's.
        RULES.update({name: ours for name in qualified(names) if not isinstance(RULES.get(name), UserRule)})
        return formula

    return register


def rule(name: str) -> Callable[[F], F]:
    """Registers a cost rule for an op, in place of any that it has.

        @ridgeline.rule("mylib::scale")
        def scale(x):
            return ridgeline.Work(flops=x.numel(), bytes=2 * x.nbytes)

    The function gets the op's arguments in schema order, and may leave off the trailing ones. A tensor
    arrives without its data, but with `shape`, `dtype`, `numel()`, `element_size()` and `nbytes`.
    Return None where the cost can't be known.
    """
    if not isinstance(name, str) or not name.strip():
        raise InputError('rule takes the name of an op, as in @ridgeline.rule("mylib::op").')

    def register(formula: F) -> F:
        RULES[name] = UserRule(formula, "custom")
        return formula

    return register
