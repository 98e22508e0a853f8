"""NVRTC and its headers, from the `cuda` extra."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from ridgeline.errors import InputError, first_line

ABSENT = "Compiling CUDA needs NVRTC, which needs no GPU. In a clone of Ridgeline, run: pip install '.[cuda]'"
HEADERS = {"nvidia-cuda-runtime": "cuda_fp16.h", "nvidia-cuda-crt": "crt", "nvidia-cuda-cccl": "cub"}


class Output(NamedTuple):
    log: str
    ptx: str = ""  # empty if it failed
    cubin: bytes = b""
    entry: str = ""


@cache
def versions() -> tuple[str, ...]:
    try:
        return tuple(metadata.version(name) for name in ("cuda-bindings", "nvidia-cuda-nvrtc", *HEADERS))
    except metadata.PackageNotFoundError:
        raise InputError(ABSENT) from None


@cache
def include_folders() -> list[Path]:
    versions()
    roots = {Path(str(metadata.distribution(name).locate_file("nvidia"))) for name in HEADERS}
    folders = [folder for root in sorted(roots) for folder in sorted(root.glob("cu[0-9][0-9]/include"))]
    return [each for folder in folders for each in (folder, folder / "cccl") if each.is_dir()]


def has_header(name: str) -> bool:
    return any(os.path.isfile(folder / name) for folder in include_folders())  # noqa: PTH113


def compile_program(main: str, files: Mapping[str, str], kernel: str, options: Sequence[str]) -> Output:
    """`files` has `main`'s text, and those of the headers that are held in memory."""
    folders = include_folders()
    try:
        from cuda.bindings import nvrtc

        headers = {name.encode(): text.encode() for name, text in files.items() if name != main}
        texts, names = list(headers.values()), list(headers)
        _, program = nvrtc.nvrtcCreateProgram(files[main].encode(), main.encode(), len(headers), texts, names)
    except (ImportError, RuntimeError, OSError) as error:
        raise InputError(f"NVRTC doesn't load ({first_line(error)}). {ABSENT}") from None

    def fetched(size_of: Any, get: Any) -> bytes:
        buffer = bytearray(size_of(program)[1])
        get(program, buffer)
        return bytes(buffer)

    try:
        nvrtc.nvrtcAddNameExpression(program, kernel.encode())
        flags = [option.encode(errors="surrogateescape") for option in (*options, *(f"-I{f}" for f in folders))]
        [status] = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = fetched(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0").decode(errors="replace")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            return Output(log or status.name)
        ptx = fetched(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).rstrip(b"\0").decode(errors="replace")
        entry = nvrtc.nvrtcGetLoweredName(program, kernel.encode())[1].decode()
        return Output(log, ptx, fetched(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), entry)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
