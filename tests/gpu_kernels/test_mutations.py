"""A rung with one barrier or bounds check taken out must fail."""

import re
import shutil

import pytest
from support import OPS

from ridgeline.kernels.rungs import INCLUDE

from .cases import bench_for, checked

SHAPES = {"matmul": (35, 41, 33), "reduction": (300,), "attention": (1, 1, 3, 9), "gelu": (3, 31), "add-relu": (3, 31)}
SHAPES |= {"softmax": (3, 300), "layernorm": (3, 31), "register_tiles": (5, 9, 3)}
BARRIER = r"__sync(threads|warp)\(\);"
# The op and its rung; the file to change; and the number of barriers there that the rung needs.
BARRIERS = [
    ("matmul", "shared_tiles", "shared_tiles.cu", 2),
    ("matmul", "register_tiles", "register_tiles.cu", 2),
    ("matmul", "tensor_cores", "tensor_cores.cu", 2),  # the emulator takes a wmma for a __syncwarp
    ("reduction", "tree", "tree.cu", 1),
    ("reduction", "packed_tree", "packed_tree.cu", 1),
    ("softmax", "shuffles", "reduce.cuh", 1),
    ("attention", "flash", "tiles.cuh", 3),
]
BOUNDS = [
    ("matmul", "naive", "naive.cu", "row >= M"),
    ("matmul", "coalesced", "coalesced.cu", "column >= N"),
    ("matmul", "shared_tiles", "shared_tiles.cu", "first + y < K"),
    ("matmul", "register_tiles", "register_tiles.cu", "row < M"),
    ("matmul", "tensor_cores", "tensor_cores.cu", "b_k < K"),
    ("reduction", "atomics", "atomics.cu", "i < N"),
    ("reduction", "tree", "tree.cu", "i < N"),
    ("reduction", "packed_tree", "packed_tree.cu", "i < N"),
    ("reduction", "shuffles", "reduce.cuh", "lane < blockDim.x / WARP"),
    ("softmax", "three_pass", "three_pass.cu", "row >= R"),
    ("softmax", "online", "online.cu", "row >= R"),
    ("layernorm", "naive", "naive.cu", "row >= R"),
    ("layernorm", "shuffles", "shuffles.cu", "row >= R"),
    ("gelu", "scalar", "scalar.cu", "i < R * C"),
    ("gelu", "vector_loads", "elementwise.cuh", "first + 4 <= count"),
    ("add-relu", "separate", "separate.cu", "i < R * C"),
    ("attention", "stored_scores", "stored_scores.cu", "d >= D"),
    ("attention", "flash", "tiles.cuh", "row < count"),
]


def hazards_after(change, folder, op, rung, file):
    for source in (OPS / op.replace("-", "_"), INCLUDE):
        shutil.copytree(source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.c", "*.h", "*py*"))
    before = (folder / file).read_text()
    after = change(before)
    assert after != before
    (folder / file).write_text(after)
    bench = bench_for(op, SHAPES.get(rung) or SHAPES[op])
    return {hazard.kind for hazard in checked(bench, bench.users_cuda(folder / f"{rung}.cu")).hazards}


@pytest.mark.parametrize(("op", "rung", "file", "which"), [(*each[:3], i) for each in BARRIERS for i in range(each[3])])
def test_a_missing_barrier_is_caught(op, rung, file, which, tmp_path):
    def change(text):
        barrier = list(re.finditer(BARRIER, text))[which]
        return text[: barrier.start()] + text[barrier.end() :]

    assert hazards_after(change, tmp_path, op, rung, file) & {"race", "uninitialised"}


@pytest.mark.parametrize(("op", "rung", "file", "check"), BOUNDS)
def test_a_missing_bounds_check_is_caught(op, rung, file, check, tmp_path):
    def change(text):
        return text.replace(check, "false" if ">=" in check else "true", 1)

    assert hazards_after(change, tmp_path, op, rung, file) & {"out-of-bounds", "uninitialised"}
