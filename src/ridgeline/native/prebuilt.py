"""Libraries that were built ahead of time, for a machine that has no compiler. Reading them writes nothing."""

import hashlib
import platform
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from ridgeline import store, sysinfo
from ridgeline.native.library import BuildError

FOLDER, INDEX = "prebuilt", "index.json"
# The extensions that a compiler may use in code like ours, under the names that its macros and the CPU's flags share.
EXTENSIONS = re.compile(r"avx.*|sse4[12]|ssse3|fma|f16c|bmi2|movbe|popcnt|sve2?|atomics")


class Entry(msgspec.Struct):
    sha256: str
    threaded: bool


class Index(msgspec.Struct):
    machine: str
    needs: list[str]
    libraries: dict[str, Entry]


def checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _extensions(names: Iterable[str]) -> set[str]:
    spelled = (name.lower().replace("_", "").removeprefix("armfeature") for name in names)
    return set(filter(EXTENSIONS.fullmatch, spelled))


def keep(built: Mapping[str, tuple[Path, bool]], macros: Iterable[str]) -> Path:
    folder = store.cache_root() / FOLDER
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise store.unwritable_folder(folder, error) from None
    for name, (path, _) in built.items():
        store.write(folder / f"{name}.so", path.read_bytes())
    entries = {name: Entry(checksum(path), threaded) for name, (path, threaded) in built.items()}
    store.write(folder / INDEX, store.to_json(Index(platform.machine(), sorted(_extensions(macros)), entries)))
    return folder


def find(name: str) -> tuple[Path, bool] | None:
    """The library, and whether it has threads. None if nothing was prebuilt."""
    folder, again = store.cache_root() / FOLDER, "Run `ridgeline prepare` again"
    if not (index := store.read_cached(folder / INDEX, Index)):
        return None
    lacking = (
        [index.machine]
        if index.machine != platform.machine()
        else sorted(set(index.needs) - _extensions(sysinfo.cpu_flags()))
    )
    if lacking:
        raise BuildError(
            f"there is no C compiler, and the prepared kernels need {', '.join(lacking)}, which this CPU lacks. "
            f"{again}, with an older --target"
        )
    if not (entry := index.libraries.get(name)):
        raise BuildError(
            f"there is no C compiler, and the prepared kernels lack this release's {name.rpartition('-')[0]}.c. {again}"
        )
    if not (path := folder / f"{name}.so").is_file() or checksum(path) != entry.sha256:
        raise BuildError(f"there is no C compiler, and a prepared kernel is damaged. {again}")
    return path, entry.threaded
