"""The GGUF files that a name stands for: a file, a folder or a Hugging Face repository."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ridgeline import hub, units
from ridgeline.errors import InputError, reading, warn
from ridgeline.llm import gguf
from ridgeline.progress import stage

DEFAULT_QUANTS = ("Q4_K_M", "Q4_0", "Q8_0")
NOT_MODELS = re.compile(r"(?i)mmproj|(^|[./])imatrix[^/]*$")
WITH_QUANT = re.compile(r"[\w.-]+/[\w.-]+(?<!\.py):[\w-]+")


class Found(NamedTuple):
    name: str
    files: list[gguf.Gguf]
    to_make: list[str]
    source: gguf.Gguf  # the largest file, which they are made from


def _models(names: Sequence[str]) -> list[str]:
    """Without vision projectors and importance matrices, and with only the first file of a split model."""
    found = [name for name in names if name.lower().endswith(".gguf") and not NOT_MODELS.search(name)]
    return sorted({gguf.shards(name)[0] for name in found})


def _in_folder(folder: Path) -> list[str]:
    with reading(folder):
        return _models([path.name for path in folder.iterdir() if not path.name.startswith(".")])


def is_gguf(model: str) -> bool:
    path = Path(model).expanduser()
    if os.path.isdir(path):  # noqa: PTH112  # never raises
        return bool(_in_folder(path)) and not any(path.glob("*.safetensors"))
    if os.path.isfile(path):  # noqa: PTH113
        return path.suffix.lower() not in (".json", ".py")
    return "gguf" in path.name.lower() or bool(WITH_QUANT.fullmatch(model))


def is_repository(model: str) -> bool:
    looks_local = model.startswith((".", "/", "~")) or model.lower().endswith(".gguf")
    return not looks_local and not os.path.exists(model)  # noqa: PTH110


def _named(names: Sequence[str], quant: str) -> str | None:
    pattern = re.compile(rf"(?i)(?<![a-z0-9]){re.escape(quant)}(?![a-z0-9]|_(x*[sml]|nl)(?![a-z]))")
    return min(filter(pattern.search, names), key=len, default=None)


def _chosen(names: Sequence[str], quants: Sequence[str]) -> list[str]:
    found = [name for quant in quants or DEFAULT_QUANTS if (name := _named(names, quant))]
    return found[: len(quants) or 1] or list(names[:1])


def _cached(repository: str, quants: Sequence[str], failure: InputError) -> list[Path]:
    """Raises `failure` unless all that is wanted was downloaded before, with every part."""
    whole = {
        name: files[name]
        for files in reversed(hub.snapshots(repository))
        for name in _models(list(files))
        if all(part in files for part in gguf.shards(name))
    }
    if not (names := sorted(whole)):
        raise failure
    if not all(_named(names, quant) for quant in quants):
        raise type(failure)(f"{failure} The cache has only {units.listing(names, most=12)}.")
    chosen = _chosen(names, quants)
    warn(f"Using the cached {units.listing(chosen)}, since Hugging Face can't be asked for a newer one.")
    return [whole[name] for name in chosen]


def _download(repository: str, quants: Sequence[str]) -> list[Path]:
    import huggingface_hub

    try:
        names = _models(huggingface_hub.list_repo_files(repository))
    except Exception as error:  # the hub client raises many kinds, and they vary between its versions
        return _cached(repository, quants, hub.failure(f"Can't list the files of {repository!r:.200}", error))
    if not names:
        raise InputError(f"{repository} has no GGUF file. For its own weights, use --engine transformers.")
    if absent := [quant for quant in quants if not _named(names, quant)]:
        raise InputError(f"{repository} has no {absent[0]} file. It has {units.listing(names, most=12)}.")
    paths = []
    for name in _chosen(names, quants):
        stage(f"Downloading {name}")
        parts = [hub.require(repository, part) for part in gguf.shards(name)]
        paths.append(parts[0])
    return paths


def find(model: str, quants: Sequence[str]) -> Found:
    if is_repository(model):
        repository, _, quant = model.partition(":")
        wanted = list(dict.fromkeys(filter(None, (quant.upper(), *quants))))
        files = [gguf.read(each) for each in _download(repository, wanted)]
        return Found(repository, files, [], files[0])
    path = Path(os.path.abspath(Path(model).expanduser()))  # noqa: PTH100  # a link keeps its own name
    paths = [path / name for name in _in_folder(path)] if os.path.isdir(path) else [path]  # noqa: PTH112
    if not paths:
        raise InputError(f"{model} has no GGUF file.")
    files = sorted(map(gguf.read, paths), key=lambda file: -file.nbytes)
    missing = [quant for quant in quants if all(file.mix != quant for file in files)]
    if unknown := [quant for quant in missing if quant not in gguf.MIXES]:
        raise InputError(
            f"--quant takes {units.listing(list(gguf.MIXES), 'or', most=len(gguf.MIXES))}, not {unknown[0]!r:.40}."
        )
    return Found(path.name, [file for file in files if not quants or file.mix in quants], missing, files[0])
