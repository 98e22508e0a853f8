"""Calls llama.cpp's library, in a process of its own: it aborts on a bad file, and brings its own OpenMP.

features [LIBRARY FOLDER...] | has_gpu | quantise FROM TO MIX | time FILE PROMPT TOKENS ROUNDS THREADS GPU
"""

import ctypes
import importlib
import json
import sys
from pathlib import Path
from typing import Any

from ridgeline import timing


def _package() -> Any:
    return importlib.import_module("llama_cpp")


def features(library: str = "", *backend_folders: str) -> str:
    if not library:
        return str(_package().llama_print_system_info().decode())
    llama = ctypes.CDLL(library)
    for folder in backend_folders:  # a build that has a library for each kind of CPU picks one here
        llama.ggml_backend_load_all_from_path(folder.encode())
    llama.llama_print_system_info.restype = ctypes.c_char_p
    return str(llama.llama_print_system_info().decode())


def has_gpu() -> bool:
    return bool(_package().llama_supports_gpu_offload())


def quantise(source: str, target: str, mix: str) -> None:
    llama = _package()
    settings = llama.llama_model_quantize_default_params()
    settings.ftype, settings.allow_requantize = int(mix), True
    if llama.llama_model_quantize(bytes(Path(source)), bytes(Path(target)), ctypes.byref(settings)):
        sys.exit(1)


def time(path: str, *numbers: str) -> list[list[float]]:
    """As llama-bench does: arbitrary tokens, an empty cache, no sampling, and one untimed round. GPU -1 is none."""
    prompt, tokens, rounds, threads, gpu = map(int, numbers)
    sizes = {"n_ctx": max(prompt, tokens), "n_batch": 2048, "n_threads": threads, "n_threads_batch": threads}
    where = {"n_gpu_layers": -1, "split_mode": 0, "main_gpu": gpu}  # every layer, on that one
    if gpu < 0:
        where = {"n_gpu_layers": 0, "op_offload": False, "offload_kqv": False}
    llama = _package()
    model = llama.Llama(path, verbose=True, **sizes, **where)  # or it doesn't say why it refuses a file

    def run(count: int, at_once: int) -> None:
        model.reset()
        for first in range(0, count, at_once):
            model.eval([(7 * at + 1) % model.n_vocab() for at in range(first, first + at_once)])
            llama.llama_synchronize(model.ctx)

    run(prompt, prompt)
    run(1, 1)
    found = timing.interleave({"pp": lambda: run(prompt, prompt), "tg": lambda: run(tokens, 1)}, rounds=rounds)
    return [each.times_s for each in found.values()]


if __name__ == "__main__":
    jobs: dict[str, Any] = {"features": features, "has_gpu": has_gpu, "quantise": quantise, "time": time}
    print("\n" + json.dumps(jobs[sys.argv[1]](*sys.argv[2:])))
