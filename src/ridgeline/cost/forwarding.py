"""Tells an op that ran on the tensors it was given from one that only passed them on.

The profiler records an op as it was called. Under `vmap` that leaves out the batch, a DTensor shows every rank's shape,
and a dual tensor hides its tangent. The ops that such a call makes in turn have the sizes that ran.
"""

from ridgeline.cost import lookup
from ridgeline.records import Arg, Op, Tensor

MODE, SUBCLASS = PYTHON_DISPATCH = ("PythonDispatchMode", "PythonSubclass")
PRIMAL, SETS_TANGENT, ZERO = "aten::_fw_primal", "aten::_has_same_storage_numel", "aten::_efficientzerotensor"
SKIPS_ZEROS = ("aten::add", "aten::sub", "aten::mul", "aten::div")
# Activation checkpointing ends its second forward pass as the last tensor is saved, and reuses results that it kept.
STOPPED, REUSED = "ridgeline.stopped", "ridgeline.reused"
ADDS_BATCH, REMOVES_BATCH = "aten::_add_batch_dim", "aten::_remove_batch_dim"
SCOPE_NAMESPACES = ("autograd::", "torch::", "torch.distributed.", "nn.Module", "Optimizer.")


def is_operator(name: str) -> bool:
    return "::" in name and " " not in name and not name.startswith(SCOPE_NAMESPACES)


def has_data(op: Op) -> bool:
    return any(t.storage and t.ndim for t in op.tensors())


def lacks_data(op: Op) -> bool:
    return any(not t.storage and t.numel() for t in op.tensors())


def forwards(op: Op) -> bool:
    """Whether the work is that of the ops below this one, and not what its own arguments suggest."""
    if not op.children:
        return False
    if dispatches := [child for child in op.children if child.name in PYTHON_DISPATCH]:
        return any(_reinterprets(dispatch, op) for dispatch in dispatches)
    if _is_transformed(op) or _is_wrapped(op):
        return True
    return op.composite and any(tangent_start(child) is not None or forwards(child) for child in op.children)


def is_skipped(op: Op, family: str) -> bool:
    """By activation checkpointing. A matmul or a convolution saves only its inputs, and does so before it runs."""
    return op.find(REUSED, *([STOPPED] if family in ("matmul", "convolution") else [])) is not None


def shortcut_for_zeros(op: Op) -> Op | None:
    """Arithmetic on a tangent of lazy zeros works out its shape on meta tensors. This part makes the result."""
    moves_to_meta = op.name in SKIPS_ZEROS and [child.name for child in op.children[:2]] == ["aten::to"] * 2
    if not moves_to_meta or tangent_start(op) is not None:
        return None
    return next((child for child in op.children if child.name in (ZERO, "aten::_to_copy")), None)


def has_batch(op: Op, samples: int) -> bool:
    """Under autograd's own `vmap`, as in `jacobian(vectorize=True)`, an op's parts have one more axis."""
    batched = {(samples, *t.shape) for t in op.tensors() if not t.storage} - {t.shape for t in op.tensors()}
    return any(t.shape in batched for child in op.children for t in child.tensors())


def tangent_start(op: Op) -> int | None:
    """An op on dual tensors runs its own kernel, and then calls ops for the tangent. This is the first of those."""
    names = [child.name for child in op.children]
    if PRIMAL not in names and SETS_TANGENT not in names:
        return None
    return next(at for at, name in enumerate(names) if name in (PRIMAL, SETS_TANGENT, ZERO, op.name))


def _alike(outer: Arg, inner: Arg) -> bool:
    if isinstance(outer, Tensor) and isinstance(inner, Tensor):
        # A copy may call itself for real, on a buffer that is laid out otherwise.
        same = outer.storage == inner.storage if outer.storage and inner.storage else outer.strides == inner.strides
        return same and (outer.shape, outer.dtype) == (inner.shape, inner.dtype)
    if isinstance(outer, list) and isinstance(inner, list):
        return len(outer) == len(inner) and all(map(_alike, outer, inner))
    return type(outer) is type(inner)


def _is_echo(op: Op, child: Op) -> bool:
    """The same op again, on arguments that look the same."""
    if child.name != op.name or op.args is None or child.args is None or not is_operator(op.name):
        return False
    return _alike(list(op.args), list(child.args))


def _has_echo(op: Op) -> bool:
    return any(_is_echo(op, child) for child in op.children)


def _is_transformed(op: Op) -> bool:
    """`torch.func` dispatches an op again as it enters and as it leaves each transform, with or without data."""
    if any(child.name == SETS_TANGENT and not child.children for child in op.children):
        return False  # the echo is the tangent's
    if _has_echo(op):
        return True
    parts = [child for child in op.children if is_operator(child.name) and not _does_nothing(child)]
    if not parts or not all(part.children and _is_transformed(part) for part in parts):
        return False
    # A random op gets a batch even if none of its tensors has one.
    return any(not t.storage for t in op.tensors()) or any(part.name == op.name for part in parts)


def _is_wrapped(op: Op) -> bool:
    """A tensor on a real device that has no buffer, and isn't fake, stands for another."""
    if not any(not t.storage and t.numel() and t.device_type not in (None, "meta") for t in op.tensors()):
        return False
    # Autograd's lazy zeros are made real for an op that has no shortcut for them, and its own kernel then runs.
    fills_zeros = [child.name for child in op.children[:2]] == ["aten::zeros", "aten::expand"]
    return not fills_zeros and not any(event.name in PYTHON_DISPATCH for event in op.walk())


def _reinterprets(dispatch: Op, op: Op) -> bool:
    """Whether a subclass or a dispatch mode did anything other than run the op, or fake it."""
    working = [child for child in dispatch.children if child.name == op.name or not _is_view(child)]
    again = next((child for child in working if _is_echo(op, child)), None)
    if dispatch.name == SUBCLASS:
        return working != [again] or again is None or _unwraps(op, again) or forwards(again)
    if any(child.name == op.name and _is_dispatched(child) for child in working):  # to another mode, or a subclass
        return working != [again] or again is None or forwards(again)
    if again:
        return False
    # It ran other ops in this one's place.
    return any(map(has_data, dispatch.children)) and not any(map(lacks_data, dispatch.walk()))


def _unwraps(op: Op, again: Op) -> bool:
    """An exported trace names no devices and no buffers. Most subclasses wrap another tensor."""
    return lacks_data(again) != lacks_data(op) or not any(t.device_type for t in op.tensors())


def _is_dispatched(op: Op) -> bool:
    return any(child.name in PYTHON_DISPATCH for child in op.children)


def _does_nothing(op: Op) -> bool:
    return not op.children and (op.composite or _is_view(op))


def _is_view(op: Op) -> bool:
    return (rule := lookup(op.name)) is not None and rule.family == "view"
