"""A frozen twin as a folder: its packed weights in safetensors, and JSON that says what they are. It holds no code."""

import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ridgeline import native, store
from ridgeline.capture.internals.module_tables import buffers_of, parameters_of
from ridgeline.errors import InputError, first_line, reading
from ridgeline.inference import backends, references
from ridgeline.inference.graphs import snapshots
from ridgeline.inference.model import TENSOR_TABLES, assembled, layers_of, twins_of
from ridgeline.inference.packed_weight import PackedWeight
from ridgeline.inference.plans import lowering, moves, plan, products
from ridgeline.kernels import Packed, folders, rungs
from ridgeline.kernels.ops.linear import packing
from ridgeline.kernels.ops.rotary import kernel as rotary

INDEX, WEIGHTS = "twin.json", "weights.safetensors"
MAX_INDEX_BYTES = 2**26


class Stored(msgspec.Struct, kw_only=True):
    """One tensor. In the file it has the first of its names, and its scales have that and ":scales"."""

    names: list[str]
    shape: list[int]
    dtype: str
    is_parameter: bool
    is_packed: bool = False
    transposed: bool = False


class Index(msgspec.Struct, kw_only=True):
    format: int = store.FORMAT
    twin_of: str  # a class
    config: dict[str, Any] | None = None  # if that is one of transformers'
    generation_config: dict[str, Any] | None = None
    tensors: list[Stored]
    crc32: int = 0  # of the weights' file, and then of this with 0 here


def _within(name: str, value: Any, depth: int = references.MAX_DEPTH) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif depth and type(value) in (list, tuple, dict):
        for key, each in value.items() if type(value) is dict else enumerate(value):
            yield from _within(f"{name}.{key}", each, depth - 1)


def _difference(model: nn.Module, index: Index) -> str | None:
    """The first tensor that the model has otherwise than the folder, if any."""
    given = {name: list(t.shape) for name, t in _named_tensors(model)}
    saved = {name: entry.shape for entry in index.tensors for name in entry.names}
    return next((name for name in given | saved if given.get(name) != saved.get(name)), None)


def _named_tensors(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """With those that a state dict leaves out."""
    for path, module in model.named_modules(remove_duplicate=False):
        for table in parameters_of(module), buffers_of(module), vars(module):
            for name, value in table.items():
                if name not in TENSOR_TABLES:
                    yield from _within(f"{path}.{name}".lstrip("."), value)


def _checksum(folder: Path, index: Index) -> int:
    crc = 0
    with reading(folder / WEIGHTS), (folder / WEIGHTS).open("rb") as file:
        while piece := file.read(2**20):
            crc = zlib.crc32(piece, crc)
    return zlib.crc32(msgspec.json.encode(msgspec.structs.replace(index, crc32=0)), crc)


@contextmanager
def _replacing(folder: Path) -> Iterator[Path]:
    if folder.exists() and (
        not folder.is_dir() or {path.name for path in folder.iterdir()} not in (set(), {INDEX, WEIGHTS})
    ):
        raise InputError(f"{folder} holds something other than a twin. Choose a new or an empty folder.")
    scratch = store.scratch_beside(folder.resolve())
    try:
        scratch.mkdir(parents=True)
        yield scratch
        folder.mkdir(exist_ok=True)
        for name in WEIGHTS, INDEX:
            (scratch / name).replace(folder / name)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{folder} can't be written: {first_line(error)}.") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def save_twin(twin: nn.Module, folder: str | os.PathLike[str]) -> None:
    """Saves what `accelerate` gave with `frozen=True` or narrower weights, as it is packed. `load_twin` reads it."""
    if not isinstance(twin, nn.Module) or any(p.requires_grad for p in twin.parameters()):
        raise InputError("save_twin takes a frozen twin. Make one with ridgeline.accelerate(model, frozen=True).")
    entries, arrays = dict[int, Stored](), dict[str, Tensor]()
    for name, t in _named_tensors(twin):
        if id(t) in entries:
            entries[id(t)].names.append(name)
            continue
        entry = entries[id(t)] = Stored(
            names=[name],
            shape=list(t.shape),
            dtype=str(t.dtype).removeprefix("torch."),
            is_parameter=isinstance(t, nn.Parameter),
        )
        if isinstance(t, PackedWeight) and t.is_whole:
            entry.is_packed, entry.transposed, arrays[name] = True, t.transposed, t.panels
            arrays |= {} if t.scales is None else {f"{name}:scales": t.scales}
        else:
            arrays[name] = t.detach().clone(memory_format=torch.contiguous_format)
    index = Index(twin_of=type(twin).__name__, tensors=list(entries.values()))
    if type(twin).__module__.startswith("transformers.") and hasattr(twin, "save_pretrained"):
        config: Any = twin.config
        index.config = json.loads(config.to_json_string(use_diff=False)) | {
            "attn_implementation": config._attn_implementation
        }
        index.config.pop("_name_or_path", None)  # it may be a path on this machine
        if generation := getattr(twin, "generation_config", None):
            index.generation_config = json.loads(generation.to_json_string())
        if _difference(_skeleton(index, Path(folder)), index):  # its layers were edited, so its config doesn't make it
            index.config = index.generation_config = None
    with _replacing(Path(folder).expanduser()) as scratch:
        safetensors.torch.save_file(arrays, scratch / WEIGHTS)
        (scratch / WEIGHTS).chmod(scratch.stat().st_mode & 0o666)  # safetensors leaves it to its owner alone
        index.crc32 = _checksum(scratch, index)
        (scratch / INDEX).write_bytes(store.to_json(index))


def _skeleton(index: Index, folder: Path) -> Any:
    if index.config is None:
        raise InputError(
            f"{folder} holds a {index.twin_of:.60}, whose structure is your own. "
            "Pass one as `model`: its weights aren't read."
        )
    import transformers

    kind: Any = getattr(transformers, index.twin_of, None)
    if transformers.PreTrainedModel not in getattr(kind, "__mro__", ()):
        raise InputError(f"{folder} holds a {index.twin_of:.60}, which this transformers lacks. Upgrade it.")
    settings = dict(index.config)
    attention = settings.pop("attn_implementation")
    config = kind.config_class.from_dict(
        settings, attn_implementation=attention if attention in ("eager", "sdpa") else None
    )
    with torch.device("meta"):
        model: Any = kind(config)
    if index.generation_config is not None:
        model.generation_config = transformers.GenerationConfig.from_dict(
            index.generation_config | {"_from_model_config": False}
        )
    return model


@torch.inference_mode(False)
def _tensor(entry: Stored, path: Path) -> Tensor:
    """In memory of its own. The file is mapped afresh for each, so that its pages don't add up beside them."""
    name, dtype = entry.names[0], getattr(torch, entry.dtype)
    with safetensors.safe_open(path, "pt") as file:
        t = file.get_tensor(name)
        if entry.is_packed:
            N, K = entry.shape[:: -1 if entry.transposed else 1]
            scales = file.get_tensor(f"{name}:scales").clone() if packing.format_of(t) in packing.INTEGERS else None
            packed = Packed((N, K), t, scales)
            fits = scales is None or scales.shape == (len(t) * packed.columns,)
            if not fits or t.shape != packing.panels_shape(N, K, packed.dtype, packed.columns):
                raise ValueError(f"{name} doesn't have the size that {INDEX} gives")
            t = PackedWeight(packing.relaid(packed), entry.transposed, dtype=dtype)
        else:
            t = t.clone()
    return nn.Parameter(t, requires_grad=False) if entry.is_parameter else t


def load_twin(folder: str | os.PathLike[str], model: nn.Module | None = None) -> Any:
    """The twin that `save_twin` saved, on any CPU. If its class isn't transformers', give a `model` of that class.

    That gives only the structure, so it may have been built under `torch.device("meta")`.
    """
    folder = Path(folder).expanduser()
    if not (folder / INDEX).is_file():
        raise InputError(f"{folder} has no {INDEX}, so it isn't a folder that save_twin wrote.")
    with store.decoding(folder / INDEX, "is damaged ({}). Copy it or save it again."):
        index = store.decode(store.read_text_bytes(folder / INDEX, MAX_INDEX_BYTES), Index, folder / INDEX)
    if _checksum(folder, index) != index.crc32:
        raise InputError(f"{folder} is damaged, or was edited: its checksum doesn't match. Copy it or save it again.")
    if model is not None and not isinstance(model, nn.Module):
        raise InputError(f"load_twin: model must be a torch.nn.Module, not a {type(model).__name__}.")
    if model is None:
        model = _skeleton(index, folder)
    if odd := _difference(model, index):
        raise InputError(f"The twin in {folder} isn't of this {type(model).__name__}: they differ at {odd:.80}.")
    given, saved = dict(_named_tensors(model)), {name: entry for entry in index.tensors for name in entry.names}
    try:
        rungs.library(plan.REPLAY[0])  # so that a machine which can't run it says so now
        loaded = {entry.names[0]: _tensor(entry, folder / WEIGHTS) for entry in index.tensors}
    except (safetensors.SafetensorError, ValueError, AttributeError, KeyError, IndexError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{folder} is damaged ({first_line(error)}). Copy it or save it again.") from None
    twin = twins_of(model, {id(t): loaded[saved[name].names[0]] for name, t in given.items()})[id(model)]
    for path, module in twin.named_modules():  # tensors that are one in a new model may be two in the saved one
        for table in parameters_of(module), buffers_of(module), vars(module):
            names = {key: f"{path}.{key}".lstrip(".") for key, value in table.items() if isinstance(value, Tensor)}
            table.update({key: loaded[saved[name].names[0]] for key, name in names.items()})
    kinds, settings = layers_of(twin, frozen=True, stored=None)
    return assembled(twin, {id(module): module for module in twin.modules()}, kinds, settings)


def prepare(target: str) -> Path:
    """Builds every kernel that a twin may use."""
    kernels = [plan.REPLAY, lowering.MAP, moves.TAKE, moves.AXIS, rotary.FUSED]
    kernels += [products.IN_PLACE, products.ATTENTION, products.DIRECT, products.WINOGRAD, products.WINDOWS]
    sources = [*(source for source, _ in kernels), *moves.ROWWISE.values(), *map(packing.source, packing.FORMATS)]
    sources += [packing.ROUNDING, snapshots.SOURCE, *(source for each in backends.SOURCES.values() for source in each)]
    try:
        return native.prebuild([folders.path(source) for source in dict.fromkeys(sources)], [rungs.INCLUDE], target)
    except native.BuildError as error:
        raise InputError(f"The kernels can't be built: {error}.") from error
