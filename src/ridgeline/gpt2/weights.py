"""Parameters to and from safetensors files."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from torch import Tensor

from ridgeline import hub, units
from ridgeline.errors import InputError, first_line
from ridgeline.gpt2.parameters import HEAD, WORDS

# Before 0.8 it can only map the whole file, whose pages count as the process's until it is closed.
READING: dict[str, Any] = {"backend": "pread"} if "backend" in inspect.signature(safe_open).parameters else {}


def files_of(source: str) -> list[Path]:
    if not (files := hub.weight_files(source)):
        way_out = "Convert it with transformers' save_pretrained."
        raise InputError(f"{source} has no {hub.WEIGHTS}, and pickles are never loaded. {way_out}")
    return files


def load(into: Mapping[str, Tensor], files: Sequence[Path], name: str) -> None:
    """A tensor at a time, so that memory never holds a second copy of the model. Any float type becomes float32."""
    missing = dict(into)
    for path in files:
        try:
            with safe_open(path, "pt", **READING) as file:
                for key in sorted(file.keys(), key=lambda key: key == HEAD):
                    # The first GPT-2 checkpoints were saved without their head, and so without its prefix.
                    # safetensors' save_model keeps only the head's name for a matrix that is tied.
                    ours = key if key in into else WORDS if key == HEAD else f"transformer.{key}"
                    if (target := missing.pop(ours, None)) is not None:
                        target.copy_(_checked(file.get_tensor(key), target, f"{key} in {name}"))
        except (SafetensorError, OSError) as error:
            raise InputError(f"{path} is damaged or truncated: {first_line(error)}") from None
    if missing:
        raise InputError(f"{name} lacks weights that its config.json needs: {units.listing(list(missing), most=3)}.")


def _checked(found: Tensor, target: Tensor, what: str) -> Tensor:
    if found.shape != target.shape:
        raise InputError(f"{what} has the shape {list(found.shape)}, but config.json needs {list(target.shape)}.")
    if not found.is_floating_point() or found.element_size() < 2:
        raise InputError(f"{what} is quantised, as {found.dtype}. Start from the model's float weights.")
    return found


def save(tensors: Mapping[str, Tensor], path: Path) -> None:
    try:
        save_file({name: tensor.cpu().numpy() for name, tensor in tensors.items()}, path, {"format": "pt"})
    except SafetensorError as error:
        raise OSError(0, first_line(error).rpartition(": ")[2].partition(" (os error")[0]) from None
