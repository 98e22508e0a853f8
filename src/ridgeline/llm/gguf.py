"""Reads a GGUF file's header, and checks it against the file's size.

The `gguf` package would do, but it takes seconds over a vocabulary, trusts a damaged count, and is only an extra.
"""

import math
import os
import re
import stat
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ridgeline import units
from ridgeline.errors import InputError, reading

# The largest real headers have a few thousand tensors, and under a million values.
MAX_ENTRIES, MAX_VALUES, MAX_TEXT_BYTES, MAX_NESTING, MAX_ELEMENTS = 2**16, 2**22, 2**26, 4, 2**48
SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
STRING, ARRAY = 8, 9
KEPT_ITEMS = 1024  # a longer array is a vocabulary, and is skipped
SHARD = re.compile(r"(.+)-(\d{5})-of-(\d{5})\.gguf", re.IGNORECASE)
NO_MAGIC = "it doesn't start with GGUF. Give a .gguf file, or a Hugging Face name or folder"
NEWER_TYPE = "is newer than this Ridgeline, a fork's own, or damage"
OTHER_STARTS = {b"": "it is empty. Download it again", b"vers": "it is a Git LFS pointer. Run `git lfs pull`"}
# ggml's tensor types: the number, the name, and the weights and bytes in a block.
TYPES = {
    0: ("F32", 1, 4), 1: ("F16", 1, 2), 2: ("Q4_0", 32, 18), 3: ("Q4_1", 32, 20),
    6: ("Q5_0", 32, 22), 7: ("Q5_1", 32, 24), 8: ("Q8_0", 32, 34), 10: ("Q2_K", 256, 84),
    11: ("Q3_K", 256, 110), 12: ("Q4_K", 256, 144), 13: ("Q5_K", 256, 176), 14: ("Q6_K", 256, 210),
    16: ("IQ2_XXS", 256, 66), 17: ("IQ2_XS", 256, 74), 18: ("IQ3_XXS", 256, 98), 19: ("IQ1_S", 256, 50),
    20: ("IQ4_NL", 32, 18), 21: ("IQ3_S", 256, 110), 22: ("IQ2_S", 256, 82), 23: ("IQ4_XS", 256, 136),
    24: ("I8", 1, 1), 25: ("I16", 1, 2), 26: ("I32", 1, 4), 27: ("I64", 1, 8),
    28: ("F64", 1, 8), 29: ("IQ1_M", 256, 56), 30: ("BF16", 1, 2), 34: ("TQ1_0", 256, 54),
    35: ("TQ2_0", 256, 66), 39: ("MXFP4", 32, 17), 40: ("NVFP4", 64, 36), 41: ("Q1_0", 128, 18),
    42: ("Q2_0", 64, 18), 43: ("F8_E4M3", 1, 1), 9: ("Q8_1", 32, 36), 15: ("Q8_K", 256, 292),
}  # fmt: skip
# A file's own label for its mix of types, by llama.cpp's numbers.
MIXES = {"F32": 0, "F16": 1, "BF16": 32, "Q8_0": 7, "Q6_K": 18, "Q5_K_M": 17, "Q5_K_S": 16, "Q5_1": 9, "Q5_0": 8}
MIXES |= {"Q4_K_M": 15, "Q4_K_S": 14, "Q4_1": 3, "Q4_0": 2, "IQ4_NL": 25, "IQ4_XS": 30, "Q3_K_L": 13, "Q3_K_M": 12}
MIXES |= {"Q3_K_S": 11, "Q2_K": 10, "Q2_K_S": 21, "Q2_0": 41, "Q1_0": 40, "TQ1_0": 36, "TQ2_0": 37, "NVFP4": 39}
MIXES |= {"IQ3_M": 27, "IQ3_S": 26, "IQ3_XS": 22, "IQ3_XXS": 23, "IQ2_M": 29, "IQ2_S": 28, "IQ2_XS": 20, "IQ2_XXS": 19}
MIXES |= {"IQ1_M": 31, "IQ1_S": 24, "MXFP4_MOE": 38, "F8_E4M3": 42}


class Weight(NamedTuple):
    name: str
    shape: tuple[int, ...]  # the innermost axis first
    kind: str
    item_bytes: float

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def is_matrix(self) -> bool:
        return self.elements > max(self.shape)

    @property
    def nbytes(self) -> int:
        return round(self.elements * self.item_bytes)


class Gguf(NamedTuple):
    path: Path
    facts: dict[str, Any]
    weights: list[Weight]

    @property
    def architecture(self) -> str:
        return str(self.facts.get("general.architecture"))

    def fact(self, key: str) -> Any:
        return self.facts.get(f"{self.architecture}.{key}")

    def size(self, key: str, default: int = 0, layer: int = 0) -> int:
        """The header may have one for each layer."""
        value = self.fact(key)
        value = value[layer] if isinstance(value, list) and layer < len(value) else value
        return int(value) if isinstance(value, int) and 0 <= value < 2**31 else default

    @property
    def nbytes(self) -> int:
        return sum(weight.nbytes for weight in self.weights)

    @property
    def mix(self) -> str:
        named = next((name for name, number in MIXES.items() if number == self.facts.get("general.file_type")), None)
        kinds = {weight.kind for weight in self.weights}
        return named or max(kinds, key=lambda kind: sum(w.elements for w in self.weights if w.kind == kind))


class _Header:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file, self.size = path, file, os.fstat(file.fileno()).st_size
        self._values_left = MAX_VALUES

    def damaged(self, how: str) -> InputError:
        return InputError(f"{self.path} is a corrupt GGUF file: {how}. Download or convert it again.")

    def number(self, code: str) -> Any:
        data = self.file.read(nbytes := struct.calcsize(code))
        if len(data) < nbytes:
            raise self.damaged("it ends within its header")
        return struct.unpack("<" + code, data)[0]

    def count(self, most: int) -> int:
        if (found := int(self.number("Q"))) > min(most, self.size):
            raise self.damaged(f"its header has an impossible count, {found}")
        return found

    def text(self) -> str:
        return self.file.read(self.count(MAX_TEXT_BYTES)).decode(errors="replace")

    def value(self, kind: int, depth: int = 0) -> Any:
        if kind in SCALARS:
            return self.number(SCALARS[kind])
        if kind == STRING:
            return self.text()
        if kind != ARRAY:
            raise self.damaged(f"its header has a value of the unknown type {kind}")
        if depth >= MAX_NESTING:
            raise self.damaged(f"its header nests arrays more than {MAX_NESTING} deep")
        kind, count = self.number("I"), self.count(self._values_left)
        self._values_left -= count
        if count <= KEPT_ITEMS:
            return [self.value(kind, depth + 1) for _ in range(count)]
        if kind in SCALARS:
            self.file.seek(count * struct.calcsize(SCALARS[kind]), os.SEEK_CUR)
        else:
            for _ in range(count):
                self.value(kind, depth + 1)
        return None

    def weight(self) -> tuple[Weight, int]:
        name, axes = self.text(), self.number("I")
        shape = tuple(self.number("Q") for _ in range(min(axes, 4)))
        kind, offset = self.number("I"), self.number("Q")
        if not 0 < axes <= 4 or not 0 < math.prod(shape) <= MAX_ELEMENTS:
            raise self.damaged(f"the tensor {name!r:.60} has an impossible shape")
        if kind not in TYPES:
            why = "llama.cpp has dropped" if kind < max(TYPES) else NEWER_TYPE
            raise InputError(
                f"In {self.path}, the tensor {name!r:.60} has the type {kind}, which {why}. Use another quantisation."
            )
        label, weights, nbytes = TYPES[kind]
        return Weight(name, shape, label, nbytes / weights), offset


def _read_one(path: Path) -> Gguf:
    with reading(path):
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
            raise InputError(f"{path} isn't a regular file. Give a GGUF file.")
    with reading(path), path.open("rb") as file:
        header = _Header(path, file)
        if (magic := file.read(4)) != b"GGUF":
            raise InputError(f"{path} isn't a GGUF file: {OTHER_STARTS.get(magic, NO_MAGIC)}.")
        if (version := header.number("I")) not in (2, 3):
            raise header.damaged(f"it claims version {version}, and Ridgeline reads little-endian 2 and 3")
        tensors, entries = header.count(MAX_ENTRIES), header.count(MAX_ENTRIES)
        facts = {header.text(): header.value(header.number("I")) for _ in range(entries)}
        placed = [header.weight() for _ in range(tensors)]
        if not (isinstance(alignment := facts.get("general.alignment", 32), int) and alignment > 0):
            raise header.damaged("its alignment isn't a number above 0")
        start = -(-file.tell() // alignment) * alignment
        if (needed := max((start + at + weight.nbytes for weight, at in placed), default=0)) > header.size:
            raise header.damaged(
                f"it is truncated, to {units.size(header.size)} of the {units.size(needed)} in its header"
            )
    return Gguf(path, facts, [weight for weight, _ in placed])


def shards(name: str) -> list[str]:
    """Every file of a model that is split, given any one of them."""
    if not (match := SHARD.fullmatch(name)) or not int(match[3]):
        return [name]
    return [f"{match[1]}-{part:05}-of-{match[3]}{name[-5:]}" for part in range(1, int(match[3]) + 1)]


def read(path: Path) -> Gguf:
    parts = [_read_one(path.with_name(name)) for name in shards(path.name)]
    if not (weights := [weight for part in parts for weight in part.weights]):
        raise InputError(f"{path} has no tensors, so it is a vocabulary and not a model.")
    return parts[0]._replace(weights=weights)
