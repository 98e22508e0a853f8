"""Finding a compiler, building a shared library with it, and loading the result."""

import ctypes
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from ridgeline import store, sysinfo
from ridgeline.native import openmp, prebuilt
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


def _openmp_flags(compiler: str) -> tuple[str, ...]:
    clang = compiler.startswith("clang")
    if sys.platform == "darwin":  # link no runtime: the symbols resolve to torch's libomp when loaded
        pragmas = ("-Xpreprocessor", "-fopenmp") if clang else ("-DTEAM_GOMP",)
        return (*pragmas, "-undefined", "dynamic_lookup")
    return ("-DTEAM_GOMP",) if clang else ("-fopenmp",)


def _target(name: str = "native") -> str:
    is_arm = platform.machine().lower() in ("arm64", "aarch64")
    return f"-mcpu={name}" if is_arm and not name.startswith("armv") else f"-march={name}"


def _built(source: Path, flags: Sequence[str], include: Sequence[Path], folder: Path) -> tuple[Path, bool]:
    """With OpenMP if that works and without it if not, which the second value says."""
    build = partial(_build, source, (HEADERS, *include), folder)
    with suppress(BuildError):
        return build((*FLAGS, *flags, *_openmp_flags(compiler_name()))), True
    return build((*FLAGS, *flags)), False


def load(
    source: Path, defines: Sequence[str] = (), include: Sequence[Path] = (), *, folder: Path | None = None
) -> Library:
    """Builds `source` for this CPU. With no compiler, it takes what `prebuild` left.

    It is built again when it changes, or a header beside it or in `include` does. `folder` replaces the cache.
    """
    openmp.share_torchs()
    try:
        compiler_name()
    except BuildError:
        if defines or not (found := prebuilt.find(_name(source, (HEADERS, *include)))):
            raise
    else:
        flags = (_target(), *(f"-D{define}" for define in defines))
        found = _built(source, flags, include, folder or store.cache_dir("native"))
    try:
        return Library(ctypes.CDLL(str(found[0])), _text(source), threaded=found[1])
    except OSError as error:
        raise BuildError(f"the library built from {source.name} can't be loaded") from error


def prebuild(sources: Sequence[Path], include: Sequence[Path], target: str) -> Path:
    """For machines that have no compiler, and at least the instructions of `target`. Returns the folder."""
    asked = _run([*_command(), _target(target), "-dM", "-E", "-x", "c", os.devnull])
    if asked.returncode:
        raise BuildError(f"{compiler_name()} knows no CPU named {target!r:.40}")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(sysinfo.usable_cores()) as pool:
        built = pool.map(lambda source: _built(source, [_target(target)], include, Path(scratch)), sources)
        names = [_name(source, (HEADERS, *include)) for source in sources]
        return prebuilt.keep(dict(zip(names, built, strict=True)), re.findall(r"#define __(\w+) 1\b", asked.stdout))


def _name(source: Path, include: Sequence[Path]) -> str:
    headers = [header for place in (source.parent, *include) for header in sorted(place.glob("*.h"))]
    return f"{source.stem}-{store.digest([path.read_bytes() for path in (source, *headers) if path.is_file()])}"


def _text(source: Path) -> str:
    text = source.read_text("utf-8", "replace")
    headers = [path for path in source.parent.glob("*.h") if f'#include "{path.name}"' in text]
    return "\n".join([text, *(path.read_text("utf-8", "replace") for path in headers)])


def _build(source: Path, include: Sequence[Path], folder: Path, flags: Sequence[str]) -> Path:
    command, system = _command(), sysinfo.describe()
    key = store.digest(_name(source, include), flags, command, compiler_name(), system.cpu, system.instruction_sets)
    library, checksum = folder / f"{source.stem}-{key}.so", folder / f"{source.stem}-{key}.sha256"
    try:
        with store.lock(folder, source.stem):
            # Loading a truncated library kills the process, so only a checksum can vouch for one.
            if not (
                library.is_file()
                and checksum.is_file()
                and checksum.read_bytes() == prebuilt.checksum(library).encode()
            ):
                with store.replacing(library) as scratch:
                    folders = [f"-I{place}" for place in include]
                    done = _run([*command, *flags, *folders, str(source), "-o", str(scratch), "-lm"])
                    if done.returncode:
                        failure = BuildError(f"the C compiler failed on {source.name}")
                        failure.add_note(done.stderr)
                        raise failure
                checksum.write_bytes(prebuilt.checksum(library).encode())
        return library
    except OSError as error:
        raise BuildError(f"the library built from {source.name} can't be stored") from error
