"""The samples in docs/concepts/one-matmul.md print what its text says."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchgen
from support import require, require_extra

GUIDE = (Path(__file__).parents[1] / "docs/concepts/one-matmul.md").read_text(encoding="utf-8")
BREAK = "the next sample"


def quoted(text):
    assert f"`{text}`" in GUIDE
    return text


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64") or torch.backends.cpu.get_cpu_capability() == "DEFAULT",
    reason="the guide describes x86-64 with AVX2",
)
def test_the_samples_print_what_the_text_says(tmp_path):
    require_extra("gguf", "llama")
    samples = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
    (tmp_path / "matmul.py").write_text(f"print({BREAK!r})\n".join(samples))
    dump, disassemble = (re.search(rf"^\$ (.*{word}.*)", GUIDE, re.MULTILINE)[1] for word in ("JIT_DUMP", "objdump"))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}

    def run(command):
        return subprocess.check_output(command, shell=True, cwd=tmp_path, env=env, text=True)

    ops, mkl, onednn, quantised = run(dump).split(BREAK)

    assert f"'{quoted('aten::matmul')}', '{quoted('aten::mm')}'" in ops
    calls = re.findall(r"\w*GEMM\w*\(\w,\w,\d+,\d+,\d+", mkl)
    assert calls == [quoted("SGEMM(N,N,256,64,128"), quoted("SGEMM(T,N,256,64,128")]
    created = re.findall(rf"(create:\w+),cpu,\w+,{quoted('brg_matmul')}:avx", onednn)
    assert created == [quoted("create:cache_miss"), quoted("create:cache_hit")]
    assert quantised.strip() == quoted("136 bytes a row")
    require("objdump")
    assert quoted("vfmadd231ps") in run(disassemble)


def test_the_installed_torch_dispatches_mm_as_the_text_says():
    declared = (Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml").read_text("utf-8")
    entries = {entry.partition("(")[0]: entry for entry in declared.split("- func: ")}
    assert f"structured_delegate: {quoted('mm.out')}" in entries["mm"]
    assert f"CPU: {quoted('mm_out_cpu')}" in entries["mm.out"]
    assert f"CUDA: {quoted('mm_out_cuda')}" in entries["mm.out"]
