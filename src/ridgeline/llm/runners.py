"""The two ways to run llama.cpp: its llama-bench program, or the llama-cpp-python package."""

import importlib.util
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from ridgeline import sysinfo, units
from ridgeline.errors import InputError
from ridgeline.llm import gguf
from ridgeline.llm.request import Request
from ridgeline.records import Samples

ABSENT = "Running a GGUF file needs llama.cpp. Put llama-bench on PATH, or in a clone run: pip install '.[llama]'"
WAY_OUT = "Check that the file is whole and fits in memory, and that llama.cpp is new enough for it."
ALL_LAYERS = 999
# What llama.cpp logs when it gives up, the most telling first. It also logs a model's metadata, which may say anything.
CAUSES = (r"error loading model", r"failed to quantize", r"GGML_ASSERT|what\(\)", r"(?i)^(?!.*- kv ).*(error|failed)")
# An instruction set by our name, and by llama.cpp's.
VECTOR_SETS = {"AVX2": "AVX2", "AVX-512": "AVX512", "NEON": "NEON", "dotprod": "DOTPROD"}


def _run(command: Sequence[object], doing: str) -> str:
    try:
        with sysinfo.unpinned():
            done = subprocess.run(
                list(map(str, command)), capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL
            )
    except OSError as error:
        raise InputError(f"Can't run {command[0]}: {error.strerror}.") from None
    if done.returncode:
        lines = [line.strip() for line in done.stderr.splitlines() if line.strip()]
        cause = next((line for pattern in CAUSES for line in lines if re.search(pattern, line)), "")
        if done.returncode < 0:
            cause = f"{cause} ({signal.strsignal(-done.returncode)})".strip()
        cause = cause or (lines[-1] if lines else f"it ended with status {done.returncode}")
        raise InputError(f"llama.cpp couldn't {doing}: {cause[:300].rstrip('.')}. {WAY_OUT}")
    return done.stdout


def _worker(*arguments: object, doing: str) -> Any:
    command = [sys.executable, "-P", "-m", "ridgeline.llm.worker", *arguments]  # -P: import nothing from this folder
    return msgspec.json.decode(_run(command, doing).splitlines()[-1])


@contextmanager
def _without_commas(path: Path) -> Iterator[Path]:
    """llama-bench reads a comma in a path as the start of another."""
    if "," not in str(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        for name in gguf.shards(path.name):
            Path(folder, name.replace(",", "_")).symlink_to(path.with_name(name).absolute())
        yield Path(folder, path.name.replace(",", "_"))


class _Result(msgspec.Struct):
    n_prompt: int
    n_gen: int
    samples_ns: list[int]
    backends: str = ""


class Program:
    def __init__(self, path: Path) -> None:
        self._path, self.name = path, "llama.cpp (llama-bench)"

    def features(self) -> str | None:
        """None for a static build, which has no library to ask."""
        prefix = self._path.parent.parent
        folders = (self._path.parent, prefix / "lib", *prefix.glob("lib*/*-linux-gnu"))
        libraries = [path for folder in folders for end in ("so*", "dylib") for path in folder.glob(f"libllama.{end}")]
        try:
            return str(_worker("features", libraries[0], libraries[0].parent, self._path.parent, doing="start"))
        except (IndexError, InputError):
            return None

    def quantise(self, source: Path, target: Path, mix: str) -> None:
        if not (program := shutil.which("llama-quantize", path=self._path.parent) or shutil.which("llama-quantize")):
            raise InputError(f"Making a {mix} file needs llama-quantize on PATH. Or give a folder that has one.")
        _run([program, "--allow-requantize", source.absolute(), target, mix], f"make {mix} from {source.name}")

    def time(self, path: Path, request: Request, threads: int) -> tuple[Samples, Samples]:
        if request.gpu is not None:
            where = ["-ngl", ALL_LAYERS, "-sm", "none", "-mg", request.gpu]
        elif "--device" in _run([self._path, "--help"], "start"):
            where = ["-ngl", 0, "--device", "none"]  # or a GPU's build would still send it the prompt's matmuls
        else:
            where = ["-ngl", 0]
        sizes = ["-p", request.prompt, "-n", request.tokens, "-t", threads, "-r", request.rounds]
        with _without_commas(path) as model:
            output = _run([self._path, "-m", model, *sizes, *where, "-o", "json", "-v"], f"run {path.name}")
        try:
            prefill, decode = sorted(msgspec.json.decode(output, type=list[_Result]), key=lambda each: each.n_gen)
        except (msgspec.DecodeError, ValueError):
            raise InputError(f"{self._path} didn't print the JSON that llama-bench does. Update llama.cpp.") from None
        if request.device != "cpu" and not re.search("(?i)cuda|rocm|hip|metal|mtl|vulkan", decode.backends):
            raise InputError(f"{self._path} was built without a GPU backend. Use --device cpu, or another build.")
        return Samples([ns / 1e9 for ns in prefill.samples_ns]), Samples([ns / 1e9 for ns in decode.samples_ns])


class Package:
    name = "llama.cpp (llama-cpp-python)"

    def features(self) -> str | None:
        return str(_worker("features", doing="start"))

    def quantise(self, source: Path, target: Path, mix: str) -> None:
        _worker("quantise", source, target, gguf.MIXES[mix], doing=f"make {mix} from {source.name}")

    def time(self, path: Path, request: Request, threads: int) -> tuple[Samples, Samples]:
        if request.gpu is not None and not _worker("has_gpu", doing="start"):
            raise InputError("llama-cpp-python was built without a GPU backend. Use --device cpu, or build it again.")
        numbers = request.prompt, request.tokens, request.rounds, threads, -1 if request.gpu is None else request.gpu
        prefill, decode = _worker("time", path, *numbers, doing=f"run {path.name}")
        return Samples(prefill), Samples(decode)


def find() -> Program | Package:
    if program := shutil.which("llama-bench"):
        return Program(Path(program).resolve())
    if importlib.util.find_spec("llama_cpp"):
        return Package()
    raise InputError(ABSENT)


def vector_caveat(features: str | None) -> str | None:
    """`features` is llama.cpp's own account of its build, as in "CPU : SSE3 = 1 | AVX = 1"."""
    if not features or "CPU" not in features:
        return "Ridgeline can't tell which vector instructions this build of llama.cpp uses. If it is slow, check that."
    built, here = set(re.findall(r"(\w+) = 1", features)), sysinfo.describe().instruction_sets
    if lacking := [ours for ours, theirs in VECTOR_SETS.items() if ours in here and theirs not in built]:
        return (
            f"This build of llama.cpp doesn't use this CPU's {units.listing(lacking)}, so it may be several times "
            "slower than it could be. Build it on this machine, or install the llama extra and take llama-bench off "
            "PATH."
        )
    return None
