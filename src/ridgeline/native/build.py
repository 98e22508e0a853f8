"""Finding a compiler, building a shared library with it, and loading the result."""

import ctypes
import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from ridgeline import store, sysinfo
from ridgeline.native.library import BuildError, Library

HEADERS = Path(__file__).parent
# Never fast-math: linking with it turns on flush-to-zero for the whole process.
FLAGS = ("-std=gnu11", "-O3", "-ffp-contract=fast", "-fPIC", "-shared", "-pthread")


def _command() -> tuple[str, ...]:
    if chosen := os.environ.get("CC", "").strip():
        with suppress(ValueError):  # unbalanced quotes
            command = (chosen,) if shutil.which(chosen) else tuple(shlex.split(chosen))
            if shutil.which(command[0]):
                return command
        raise BuildError("CC names a program that doesn't exist")
    for name in ("cc", "gcc", "clang"):
        if path := shutil.which(name):
            return (path,)
    raise BuildError("no C compiler was found")


@cache
def _identify(command: tuple[str, ...]) -> str:
    """Asks the preprocessor, since `cc` can be anything and `--version` can hold paths."""
    output = _run([*command, "-dM", "-E", "-x", "c", os.devnull]).stdout
    macros = {words[1]: words[2] for line in output.splitlines() if len(words := line.split()) > 2}
    for family, parts in (
        ("clang", ("__clang_major__", "__clang_minor__", "__clang_patchlevel__")),
        ("gcc", ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__")),
    ):
        if all(part in macros for part in parts):
            return f"{family} " + ".".join(macros[part] for part in parts)
    raise BuildError("the C compiler doesn't answer as gcc or clang does")


def compiler_name() -> str:
    """Such as 'gcc 12.2.0'. Raises BuildError if there is none."""
    return _identify(_command())


def _run(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL, timeout=300
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"the C compiler didn't run ({type(error).__name__})") from error


@cache
def _share_torch_openmp() -> None:
    """Loads torch's OpenMP runtime first, so that ours binds to that copy and not to the system's."""
    spec = importlib.util.find_spec("torch")
    if spec and spec.origin:
        for name in ("libgomp.so.1", "libomp.dylib"):
            with suppress(OSError):
                ctypes.CDLL(str(Path(spec.origin).parent / "lib" / name), mode=ctypes.RTLD_GLOBAL)


def _openmp_flags(compiler: str) -> tuple[str, ...]:
    clang = compiler.startswith("clang")
    if sys.platform == "darwin":  # link no runtime: the symbols resolve to torch's libomp when loaded
        pragmas = ("-Xpreprocessor", "-fopenmp") if clang else ("-DTEAM_GOMP",)
        return (*pragmas, "-undefined", "dynamic_lookup")
    return ("-DTEAM_GOMP",) if clang else ("-fopenmp",)


def load(
    source: Path, defines: Sequence[str] = (), include: Sequence[Path] = (), *, folder: Path | None = None
) -> Library:
    """Builds `source` for this CPU, with OpenMP if that works and without it if not.

    It is built again when it changes, or a header beside it or in `include` does. `folder` replaces the cache.
    """
    _share_torch_openmp()
    host = "-mcpu=native" if platform.machine().lower() in ("arm64", "aarch64") else "-march=native"
    flags = (*FLAGS, host, *(f"-D{define}" for define in defines))
    build = partial(_build, source, (HEADERS, *include), folder or store.cache_dir("native"))
    with suppress(BuildError):
        return Library(build((*flags, *_openmp_flags(compiler_name()))), _text(source), threaded=True)
    return Library(build(flags), _text(source), threaded=False)


def _text(source: Path) -> str:
    text = source.read_text("utf-8", "replace")
    headers = [path for path in source.parent.glob("*.h") if f'#include "{path.name}"' in text]
    return "\n".join([text, *(path.read_text("utf-8", "replace") for path in headers)])


def _build(source: Path, include: Sequence[Path], folder: Path, flags: Sequence[str]) -> ctypes.CDLL:
    command, system = _command(), sysinfo.describe()
    headers = [header for place in (source.parent, *include) for header in sorted(place.glob("*.h"))]
    texts = [path.read_bytes() for path in (source, *headers) if path.is_file()]
    key = store.digest(texts, flags, command, compiler_name(), system.cpu, system.instruction_sets)
    library, checksum = folder / f"{source.stem}-{key}.so", folder / f"{source.stem}-{key}.sha256"
    try:
        with store.lock(folder):
            # Loading a truncated library kills the process, so only a checksum can vouch for one.
            if not (library.is_file() and checksum.is_file() and checksum.read_bytes() == _sha256(library)):
                with store.replacing(library) as scratch:
                    folders = [f"-I{place}" for place in include]
                    done = _run([*command, *flags, *folders, str(source), "-o", str(scratch), "-lm"])
                    if done.returncode:
                        failure = BuildError(f"the C compiler failed on {source.name}")
                        failure.add_note(done.stderr)
                        raise failure
                checksum.write_bytes(_sha256(library))
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise BuildError(f"the library built from {source.name} can't be stored or loaded") from error


def _sha256(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()
