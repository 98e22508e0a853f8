"""Stands in for llama-cpp-python, which takes minutes to build. It logs its calls in the working folder."""

import ctypes
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path


class _Settings(ctypes.Structure):
    _fields_ = (("ftype", ctypes.c_int), ("allow_requantize", ctypes.c_bool))


def _log(*call):
    with Path("calls.jsonl").open("a") as file:
        print(json.dumps(call), file=file)


def llama_print_system_info():
    return b"CPU : AVX2 = 1 | AVX512 = 1 | NEON = 1 | DOTPROD = 1 |"


def llama_supports_gpu_offload():
    return False


def llama_synchronize(context):
    pass


def llama_model_quantize_default_params():
    return _Settings()


def llama_model_quantize(source, target, settings):
    _log("quantise", settings._obj.ftype)
    shutil.copy(source, target)
    return 0


class Llama:
    ctx = None

    def __init__(self, path, **settings):
        _log("load", settings)
        if (fault := os.environ.get("STAND_IN_FAULT")) == "abort":
            print("- kv 0: general.name = failed experiment\nggml.c:1: GGML_ASSERT(n > 0) failed", file=sys.stderr)
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "interrupt":
            time.sleep(0.2)  # for the parent to start waiting
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(60)

    def n_vocab(self):
        return 258

    def reset(self):
        _log("reset")

    def eval(self, tokens):
        _log("eval", len(tokens))
