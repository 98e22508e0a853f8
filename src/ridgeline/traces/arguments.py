"""An op's arguments, from the text that a trace holds of them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, zip_longest
from pathlib import Path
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
# What a live capture asks torch, from scripts/list_overloads.py: an op -> its arguments' letters -> is it composite.
OVERLOADS: dict[str, dict[str, bool]] = msgspec.json.decode(Path(__file__).with_name("overloads.json").read_bytes())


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


def _letter(kind: Any) -> str:
    is_tensor = isinstance(kind, str) and kind not in SCALARS and dtype_name(kind)
    return "L" if kind == "TensorList" else "T" if is_tensor else "s"


@lru_cache(4096)
def _overload(name: str, types: bytes) -> tuple[int, bool]:
    """Where the op's own arguments begin, if they end the recorded ones, and whether it only calls other ops."""
    known, letters = OVERLOADS.get(name, {}), "".join(map(_letter, _list(types)))
    for pattern in sorted(known, key=len, reverse=True):
        if pattern and (found := re.search(f"{pattern}$", letters)):
            return found.start(), known[pattern]
    return 0, any(known.values())


def is_composite(name: str, fields: bytes) -> bool:
    return _overload(name, fields.split(b"\0")[1])[1]


@dataclass(eq=False)
class Arguments(LazyArgs):
    fields: bytes
    may_be_sparse: bool = False  # oneDNN's tensors have no strides either, but are dense
    list_dtype: str | None = None  # a trace omits it
    on_stack_for: str | None = None  # TorchScript and torch.func call an op from a stack, and all of it is recorded

    def _recorded(self) -> Iterator[tuple[Any, ...]]:
        """Each argument's dims, type, strides and value."""
        columns = self.fields.split(b"\0")[:4]
        first = _overload(self.on_stack_for, columns[1])[0] if self.on_stack_for else 0
        return islice(zip_longest(*map(_list, columns)), first, None)

    def _parse(self) -> list[Arg]:
        values: list[Arg] = []
        for dims, kind, strides, concrete in self._recorded():
            if kind == "TensorList":
                dims = dims if self.list_dtype and isinstance(dims, list) else []
                pairs = zip_longest(dims, strides if isinstance(strides, list) and len(strides) == len(dims) else ())
                values.append([_tensor(*pair, self.list_dtype or "") for pair in pairs] or None)
            elif _letter(kind) == "T" and (tensor := _tensor(dims, strides, dtype_name(kind) or "")):
                is_sparse = self.may_be_sparse and tensor.ndim and strides == []
                values.append(Sparse(tensor.shape, tensor.dtype) if is_sparse else tensor)
            else:
                values.append(_scalar(concrete))
        return values

    def listed_shapes(self) -> list[tuple[int, ...]]:
        """Of the tensors in the first argument that is a list of them."""
        lists = (dims for dims, kind, *_ in self._recorded() if kind == "TensorList" and isinstance(dims, list))
        return [shape for dims in next(lists, ()) if (shape := _lengths(dims)) is not None]


def with_count(fields: bytes, kept: int, count: int) -> bytes:
    """The first `kept` arguments, and then an integer."""
    *columns, hierarchy = fields.split(b"\0")
    added = zip(columns, ([], "Scalar", [], str(count)), strict=True)
    encoded = (msgspec.json.encode([*(_list(column) or [None] * kept)[:kept], last]) for column, last in added)
    return b"\0".join((*encoded, hierarchy))


def has_shapes(fields: bytes) -> bool:
    return fields[0] != 0


def scalars(fields: bytes) -> bytes:
    return fields.split(b"\0")[3]
