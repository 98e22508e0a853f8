"""The dense memory that a packed weight has while something needs its address, as a state dict's savers do."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

import torch
from torch import Tensor, UntypedStorage

from ridgeline import kernels
from ridgeline.capture.internals import tensors
from ridgeline.capture.internals.dispatcher import without_functorch, without_python_dispatch
from ridgeline.errors import InputError
from ridgeline.kernels import Packed

_LOCK = threading.Lock()  # several threads may call one twin


def unpacked(packed: Packed, transposed: bool, dtype: torch.dtype) -> Tensor:
    rows = packed.unpack().to(dtype)
    return rows.T.contiguous() if transposed else rows


def _repack(packed: Packed, transposed: bool, matrix: Tensor) -> None:
    new = kernels.pack(matrix.T if transposed else matrix, packed.dtype)
    packed._panels.copy_(new._panels)
    if packed._scales is not None and new._scales is not None:
        packed._scales.copy_(new._scales)


class Loan:
    """Any tensor may come to share this memory and write to it, unseen by the weight. So the panels follow it.

    It is marked copy-on-write, though nothing shares it, so torch clears the mark when it first hands out a pointer
    for writing. Until then a call need compare nothing. The panels keep the loan, as their attribute `loan`.
    """

    def __init__(self, packed: Packed, transposed: bool, dtype: torch.dtype) -> None:
        self._transposed, self._matrix = transposed, unpacked(packed, transposed, dtype).clone()  # never a view
        tensors.mark_copy_on_write(self._matrix)

    def _untouched(self) -> bool:
        return bool(tensors.is_copy_on_write(self._matrix))

    def show(self, packed: Packed) -> None:
        untouched = self._untouched()
        self._matrix.copy_(unpacked(packed, self._transposed, self._matrix.dtype))
        if untouched:  # otherwise someone may still hold the pointer
            tensors.mark_copy_on_write(self._matrix)

    def take_writes(self, packed: Packed) -> None:
        if self._untouched():
            return
        kept = unpacked(packed, self._transposed, self._matrix.dtype)
        if not torch.equal(*(t.reshape(-1).view(torch.int16) for t in (self._matrix, kept))):
            _repack(packed, self._transposed, self._matrix)
            if packed.dtype != self._matrix.dtype:
                self.show(packed)

    def has_tensors(self) -> bool:
        """Besides its own, and Python's object for the storage."""
        return tensors.storage_users(self._matrix) > 2

    def let_go(self) -> bool:
        """Whether that freed the memory. It doesn't if someone holds the storage alone, which no count shows."""
        shape, storage = self._matrix.shape, weakref.ref(self._matrix.untyped_storage())
        self._matrix = self._matrix.new_empty(0)
        if isinstance(kept := storage(), UntypedStorage):
            self._matrix.set_(kept, 0, shape)  # type: ignore[call-overload]
        return kept is None


def of(panels: Tensor) -> Loan | None:
    return panels.__dict__.get("loan")


@contextmanager
def _unseen() -> Iterator[None]:
    """This is no work of the model's, for a profile or a trace to record."""
    with _LOCK, torch.inference_mode(False), torch.no_grad(), without_python_dispatch(), without_functorch():
        yield


def lend(packed: Packed, transposed: bool, dtype: torch.dtype) -> Tensor:
    with _unseen():
        if (loan := of(packed._panels)) is None:
            loan = vars(packed._panels)["loan"] = Loan(packed, transposed, dtype)
        return loan._matrix.detach()


def settle(packed: Packed) -> None:
    """Packs what was written to the loan, and ends it if nobody has it any more."""
    with _unseen():
        if loan := of(packed._panels):
            returned = not loan.has_tensors()  # asked first, since another thread may write and then let go
            try:
                loan.take_writes(packed)
            except InputError:
                loan.show(packed)
                raise
            if returned and loan.let_go():
                del vars(packed._panels)["loan"]


def give_back(packed: Packed, borrower: Tensor) -> None:
    """For a tensor that is being deleted. A write that can't be packed stays, to raise at the weight's next use."""
    if _LOCK.locked():  # the garbage collector may have interrupted its holder. The next use ends the loan.
        return
    with _unseen(), suppress(InputError):
        Tensor.data.__set__(borrower, torch.empty(0, device="cpu"))  # type: ignore[attr-defined]
        if (loan := of(packed._panels)) and not loan.has_tensors():
            loan.take_writes(packed)
            if loan.let_go():
                del vars(packed._panels)["loan"]


def store(packed: Packed, transposed: bool, matrix: Tensor) -> None:
    with _unseen() if of(packed._panels) else nullcontext():
        _repack(packed, transposed, matrix)
        if loan := of(packed._panels):
            loan.show(packed)
