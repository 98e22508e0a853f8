"""An op's arguments, from the text that a trace holds of them."""

import re
from functools import lru_cache
from itertools import zip_longest
from typing import Any

import msgspec

from ridgeline.records import Arg, Sparse, Tensor
from ridgeline.records.ops import ITEM_BYTES, LazyArgs

# C++ names as each compiler spells them, and c10::ScalarType's names.
DTYPES = {
    **dict.fromkeys(("float", "float32"), "fp32"),
    **dict.fromkeys(("double", "float64"), "fp64"),
    **dict.fromkeys(("half", "float16"), "fp16"),
    **dict.fromkeys(("long", "long int", "long long", "long long int", "__int64"), "int64"),
    **dict.fromkeys(("long unsigned int", "unsigned long"), "uint64"),
    **dict.fromkeys(("short", "short int"), "int16"),
    **dict.fromkeys(("short unsigned int", "unsigned short"), "uint16"),
    **dict.fromkeys(("signed char", "char", "qint8"), "int8"),
    **dict.fromkeys(("unsigned char", "byte", "quint8"), "uint8"),
    **dict.fromkeys(("int", "qint32"), "int32"),
    "unsigned int": "uint32",
    "bfloat16": "bf16",
    "complex<float>": "complex64",
    "complex<double>": "complex128",
}
# In an op's inputs these are Python's scalars, where `int`, `double` and `bool` are tensors.
SCALARS = ("Int", "Double", "Bool")
WORDS = {"True": True, "False": False}


@lru_cache(256)
def dtype_name(text: str) -> str | None:
    name = re.sub(r"c10::|struct |class ", "", text).lower()
    if name.startswith(("float8", "float4")):
        return "fp8" if name.startswith("float8") else "fp4x2"
    return DTYPES.get(name) or (name if name in ITEM_BYTES else None)


def _scalar(text: Any) -> Arg:
    if not isinstance(text, str) or not text:
        return None
    if text.startswith("["):
        return [_scalar(item.strip()) for item in text[1:-1].split(",") if item.strip() and "[" not in item]
    if text in WORDS:
        return WORDS[text]
    try:
        return int(text) if text.lstrip("-").isdigit() and len(text) < 21 else float(text)
    except ValueError:
        return None


def _lengths(value: Any) -> tuple[int, ...] | None:
    valid = isinstance(value, list) and len(value) <= 64 and all(type(n) is int and 0 <= n < 2**63 for n in value)
    return tuple(value) if valid else None


def _tensor(dims: Any, strides: Any, dtype: str) -> Tensor | None:
    shape, steps = _lengths(dims), _lengths(strides)
    if shape is None or (tensor := Tensor(shape, dtype)).numel() >= 2**63:
        return None
    return Tensor(shape, dtype, steps) if steps and len(steps) == len(shape) else tensor


def _list(text: bytes) -> list[Any]:
    try:
        value = msgspec.json.decode(text) if text else None
    except (msgspec.DecodeError, UnicodeError):
        return []
    return value if isinstance(value, list) else []


class Arguments(LazyArgs):
    """A trace omits the dtype of a list's tensors, so that has to be given."""

    def __init__(self, fields: bytes, list_dtype: str | None = None) -> None:
        self._fields, self._list_dtype = fields, list_dtype

    def _parse(self) -> list[Arg]:
        values: list[Arg] = []
        for dims, kind, strides, concrete in zip_longest(*map(_list, self._fields.split(b"\0")[:4])):
            if kind == "TensorList":
                steps = strides if isinstance(strides, list) and len(strides) == len(dims or ()) else []
                pairs = zip_longest(dims, steps) if self._list_dtype and isinstance(dims, list) else ()
                values.append([_tensor(*pair, self._list_dtype or "") for pair in pairs] or None)
            elif isinstance(kind, str) and kind not in SCALARS and (dtype := dtype_name(kind)):
                tensor = _tensor(dims, strides, dtype)
                values.append(Sparse(tensor.shape, dtype) if tensor and tensor.ndim and strides == [] else tensor)
            else:
                values.append(_scalar(concrete))
        return values


def has_shapes(fields: bytes) -> bool:
    return fields[0] != 0


def has_scalars(fields: bytes) -> bool:
    return bool(fields.split(b"\0")[3])


def listed_shapes(fields: bytes) -> list[tuple[int, ...]]:
    """The shapes in the first argument, if that is a list of tensors."""
    first = next(iter(_list(fields.partition(b"\0")[0])), None)
    return [shape for dims in first if (shape := _lengths(dims))] if isinstance(first, list) else []
