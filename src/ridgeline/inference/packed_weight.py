"""A frozen layer's weight: a float tensor to torch, whose only memory is the panels that our kernel reads."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ridgeline import kernels
from ridgeline.capture.internals import tensors
from ridgeline.capture.internals.compiler import never_compiled
from ridgeline.capture.internals.dispatcher import schema_of, tree_leaves, tree_map_only
from ridgeline.capture.modes import StandIn
from ridgeline.errors import InputError
from ridgeline.hardware.library import operator
from ridgeline.inference import loans
from ridgeline.kernels import Packed
from ridgeline.kernels.ops.linear import packing

aten, CPU = torch.ops.aten, torch.device("cpu")
REINTERPRETING = (aten.view.dtype, operator("aten::_neg_view").default, aten.view_as_complex.default)


class PackedWeight(StandIn):
    """The weight, or any view of it. An op that reads it unpacks it, and one that writes it packs it again.

    Its sizes, strides and offset are those of a view of the dense matrix: [out, in], or [in, out] if `transposed`.
    """

    _panels: Tensor
    scales: Tensor | None
    matrix: tuple[int, int]  # [out, in]
    transposed: bool
    is_whole: bool
    has_memory: bool  # it is a view of the weight's loan

    __torch_function__ = tensors.NO_TORCH_FUNCTION

    @staticmethod
    def __new__(
        cls: Any,
        packed: Packed,
        transposed: bool,
        view: tuple[Sequence[int], Sequence[int], int] | None = None,
        lent: Tensor | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> "PackedWeight":
        shape = packed.shape[::-1] if transposed else packed.shape
        whole = shape, (shape[1], 1), 0
        size, stride, offset = view or whole
        with torch.inference_mode(False):  # a view of an ordinary tensor must be an ordinary one
            self: PackedWeight
            if lent is None:
                self = tensors.without_memory(cls, size, stride, offset, dtype=dtype, device=CPU)
            else:
                self = tensors.as_subclass(cls, lent.as_strided(size, stride, offset))
        self._panels, self.scales, self.matrix = packed._panels, packed._scales, packed.shape
        self.transposed, self.is_whole = transposed, (tuple(size), tuple(stride), offset) == whole
        self.has_memory = lent is not None
        return self  # type: ignore[no-any-return]

    def __init__(self, *_: object, **__: object) -> None:
        pass

    @never_compiled
    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self.__dict__.get("has_memory") and not exiting():
            loans.give_back(self._as_stored(), self)

    @property
    @never_compiled
    def panels(self) -> Tensor:
        """Up to date. Whatever reads the weight comes through here, a compiled graph too."""
        if loans.of(self._panels):
            loans.settle(self._as_stored())
        return self._panels

    def _as_stored(self) -> Packed:
        return Packed(self.matrix, self._panels, self.scales)

    def packed(self) -> Packed:
        return Packed(self.matrix, self.panels, self.scales)

    def _view(self) -> tuple[Sequence[int], Sequence[int], int]:
        return self.shape, self.stride(), self.storage_offset()  # type: ignore[return-value]

    def _unpacked(self) -> Tensor:
        return loans.unpacked(self.packed(), self.transposed, self.dtype)

    def as_plain(self) -> Tensor:
        return loans.lend(self._as_stored(), self.transposed, self.dtype).as_strided(*self._view())

    def values(self) -> Tensor:
        """A plain copy."""
        return self._unpacked().as_strided(*self._view())

    def with_memory(self) -> "PackedWeight":
        """It stays a view of the weight. Its memory lasts only as long as something shares it."""
        return PackedWeight(
            self._as_stored(), self.transposed, self._view(), loans.lend(self._as_stored(), self.transposed, self.dtype)
        )

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, first = kwargs or {}, args[0]
        if (result := op.decompose(*args, **kwargs)) is not NotImplemented:  # inference mode leaves these whole
            return result
        if op.namespace != "aten":  # c10d's schemas mark no writes, and its ops write after they have returned
            args, kwargs = tree_map_only(cls, cls.as_plain, (args, kwargs))
            return op(*args, **kwargs)
        if isinstance(first, cls):
            if torch.Tag.inplace_view in op.tags or op in REINTERPRETING:
                raise InputError(f"A frozen model's packed weight doesn't support {op}. Use its clone().")
            if op.is_view:
                return first._viewed(lambda t: op(t, *args[1:], **kwargs))
            if op is aten.embedding.default and first.is_whole and not first.transposed:
                return packing.unpack_rows(first.packed(), args[1]).to(first.dtype)
        return _on_dense_copies(op, args, kwargs)

    def _viewed(self, op: Callable[[Tensor], Any]) -> Any:
        packed = self._as_stored()
        lent = loans.lend(packed, self.transposed, self.dtype) if self.has_memory else None
        stand_in = self._panels.new_empty(packed.shape, dtype=self.dtype, device="meta").as_strided(*self._view())

        def wrap(t: Tensor) -> PackedWeight:
            return PackedWeight(packed, self.transposed, (t.shape, t.stride(), t.storage_offset()), lent, self.dtype)

        return tree_map_only(Tensor, wrap, op(stand_in))

    # ---- What torch does without an op ----

    @property
    def data(self) -> Tensor:
        """With memory, because a plain tensor may be given it as its own `data`."""
        return self.with_memory()

    @data.setter
    def data(self, new: Tensor) -> None:
        """As on any tensor, what `data` gave before keeps the old values, and later writes to `new` show."""
        if isinstance(new, PackedWeight) and new.is_whole and new.transposed == self.transposed:
            new = PackedWeight(new._as_stored(), self.transposed, dtype=new.dtype)
            Tensor.data.__set__(self, new)  # type: ignore[attr-defined]
            vars(self).update({name: vars(new)[name] for name in PackedWeight.__annotations__})
            return
        shared = new.as_plain() if isinstance(new, PackedWeight) else new
        with torch.inference_mode(False):
            plain = nn.Parameter(shared, self.requires_grad) if isinstance(self, nn.Parameter) else shared.detach()
        if (grad := self.grad) is not None and (grad.shape, grad.dtype, grad.device) == (
            new.shape,
            new.dtype,
            new.device,
        ):
            plain.grad = grad
        vars(plain).update(
            {name: value for name, value in vars(self).items() if name not in PackedWeight.__annotations__}
        )
        torch.utils.swap_tensors(self, plain)

    def numpy(self, *, force: bool = False) -> Any:
        """Read-only, since a write couldn't reach the panels."""
        array = self.values().numpy()
        array.flags.writeable = False
        return array

    def new(self, *args: Any, **named: Any) -> Any:
        """torch would take its device from its extra dispatch key."""
        return torch.empty(0, dtype=self.dtype, device=CPU).new(*args, **named)

    def new_tensor(self, *args: Any, **named: Any) -> Any:
        return self.new().new_tensor(*args, **named)

    def tolist(self) -> Any:
        return self.values().tolist()

    def __dlpack__(self, *_: object, **__: object) -> Any:
        raise BufferError("A frozen model's packed weight has no memory to share. Use its clone().")

    def share_memory_(self) -> "PackedWeight":
        for t in (self.panels, self.scales):
            if t is not None:
                t.share_memory_()
        return self

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"PackedWeight(shape={list(self.shape)}, stored as {self._as_stored().dtype})"

    def __format__(self, spec: str) -> str:
        return format(self.values(), spec) if spec else repr(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """The panels' layout depends on the CPU, so values are saved. A state dict loads as plain tensors."""
        if isinstance(self, nn.Parameter):
            return packed_parameter, self._exactly()
        loans.settle(self._as_stored())
        return (self.as_plain() if self.has_memory else self.values()).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: object) -> Tensor:
        return packed_parameter(*self._exactly()) if isinstance(self, nn.Parameter) else self.values()

    def _exactly(self) -> tuple[Tensor, torch.dtype, bool, torch.dtype]:
        values = loans.unpacked(packed := self.packed(), self.transposed, torch.float32).as_strided(*self._view())
        return values, packed.dtype, self.transposed, self.dtype

    def __tensor_flatten__(self) -> tuple[list[str], tuple[Any, ...]]:
        """For torch.compile."""
        inner = ["panels"] if self.scales is None else ["panels", "scales"]
        return inner, (self.matrix, self.transposed, self.storage_offset(), str(self.dtype).removeprefix("torch."))

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], facts: Any, size: Any, stride: Any) -> "PackedWeight":
        matrix, transposed, offset, dtype = facts
        packed = Packed(matrix, inner["panels"], inner.get("scales"))
        return PackedWeight(packed, transposed, (size, stride, offset), dtype=getattr(torch, dtype))


def _on_dense_copies(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    parameters = schema_of(op).arguments
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    targets = tree_leaves([given.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write])
    written = {id(t._panels): t for t in targets if isinstance(t, PackedWeight)}
    matrices: dict[int, Tensor] = {}
    stands_for: dict[int, PackedWeight] = {}

    def dense(t: PackedWeight) -> Tensor:
        if id(t._panels) not in matrices:
            matrices[id(t._panels)] = t._unpacked()
        stands_for[id(view := matrices[id(t._panels)].as_strided(*t._view()))] = t
        return view

    plain_args, plain_kwargs = tree_map_only(PackedWeight, dense, (args, kwargs))
    result = op(*plain_args, **plain_kwargs)
    for key, weight in written.items():
        loans.store(weight._as_stored(), weight.transposed, matrices[key])
    return tree_map_only(Tensor, lambda t: stands_for.get(id(t), t), result)


@torch.inference_mode(False)
def packed_parameter(
    weight: Tensor, stored: torch.dtype, transposed: bool, dtype: torch.dtype | None = None
) -> nn.Parameter:
    packed = kernels.pack(weight.T if transposed else weight, stored)
    return nn.Parameter(PackedWeight(packed, transposed, dtype=dtype or weight.dtype), requires_grad=False)
