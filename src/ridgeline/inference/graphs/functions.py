"""What kind of thing each of torch's functions is to a tracer, where it isn't simply one that computes tensors."""

from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import torch
from torch.nn import functional as F

from ridgeline.capture.internals.dispatcher import schema_of
from ridgeline.inference.graphs.rules.registry import RULES
from ridgeline.inference.graphs.sizes import product
from ridgeline.inference.graphs.structures import Uncapturable
from ridgeline.inference.rotation import function_like

# These tell nothing that could differ between calls of one form, or that could change a result.
FACTS = {
    "dtype",
    "device",
    "ndim",
    "dim",
    "ndimension",
    "layout",
    "requires_grad",
    "grad_fn",
    "element_size",
    "itemsize",
}
FACTS |= {"get_device", "names", "result_type", "hash", "grad", "base"}
READS_DATA = {"is_nonzero", "is_set_to", "is_all_true", "is_any_true"}
SIZES: dict[str, Callable[..., Any]] = {
    "shape": torch.Size,
    "size": lambda shape, dim=None: torch.Size(shape) if dim is None else shape[dim],
    "numel": product,
    "nelement": product,
    "len": lambda shape: int(shape[0]),
}
QUESTIONS: dict[str, Callable[..., Any]] = {
    "contains": lambda t, element: (t == element).any(),
    "equal": lambda a, b: a.shape == b.shape and (a == b).all(),
}
IN_PLACE = {
    f"i{name}": name for name in ("add", "sub", "mul", "truediv", "div", "floordiv", "and", "or", "xor", "mod", "pow")
}
RESHAPES_IN_PLACE = {"squeeze", "unsqueeze", "transpose", "t", "swapaxes", "swapdims", "detach"}
MAY_WRAP = {"add", "radd", "sub", "rsub", "mul", "rmul", "pow", "to", "type", "type_as", "int"}  # in int32
TRAIN_AT = {"lstm": 6, "gru": 6, "rnn_tanh": 6, "rnn_relu": 6}  # among the arguments
SEES_LAYOUT = {"as_strided", "set", "resize", "resize_as"}


_UNCHECKED = vars(F) | {name: lambda *_: False for name in vars(F) if name.startswith("has_torch_function")}


@cache
def opened_copy(function: Any) -> Any:
    """A copy of one of torch.nn.functional's Python functions that does its work, and doesn't hand it to us again."""
    if not isinstance(function, FunctionType) or function.__globals__ is not vars(F):
        return None
    return function_like(function, _UNCHECKED, function.__closure__)


@cache
def _is_random(name: str) -> bool:
    op = getattr(torch.ops.aten, name, None)
    return op is not None and any(
        torch.Tag.nondeterministic_seeded in getattr(op, each).tags for each in op.overloads()
    )


def _draws(name: str, args: Any, named: dict[str, Any]) -> bool:
    if "dropout" in name:
        return bool(
            named.get("train", args[2] if len(args) > 2 else True) and named.get("p", args[1] if len(args) > 1 else 1)
        )
    if name == "scaled_dot_product_attention":
        return bool(named.get("dropout_p", args[4] if len(args) > 4 else 0))
    if name in TRAIN_AT:
        return len(args) <= TRAIN_AT[name] or args[TRAIN_AT[name]] is not False
    return (name not in RULES and (_is_random(name) or _is_random(f"{name}_"))) or name == "manual_seed"


def check_repeatable(func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> None:
    if _draws(name, args, kwargs):
        raise Uncapturable(f"it draws random numbers, in {name}")
    if torch.is_autocast_enabled("cpu"):
        raise Uncapturable("it turns autocast on")
    overloads = [getattr(func, each) for each in func.overloads()] if hasattr(func, "overloads") else [func]
    changes = any(schema_of(each).is_mutable for each in overloads if hasattr(each, "namespace"))
    trains = name in ("batch_norm", "instance_norm") and len(args) > 5 and args[5] and args[3] is not None
    if changes or trains or name in SEES_LAYOUT or kwargs.get("out") is not None:
        raise Uncapturable(f"it reaches into a tensor's memory, in {name}")
