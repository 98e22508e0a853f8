"""Counts, against paper calculations and a plain model of one warp."""

import csv
from collections import Counter

import numpy as np
import pytest
from support import shared

from ridgeline.emulator.occupancy import occupancy

LANES = np.arange(32, dtype=np.int32)
GATHER = """__global__ void k(const int* at, const void* from, void* to) {
  __shared__ TYPE s[1056];
  int t = threadIdx.x, i = at[t];
  for (int j = t; j < 1056; j += blockDim.x) s[j] = ((const TYPE*)from)[j];
  __syncthreads();
  if (i >= 0) ((TYPE*)to)[t] = ((const TYPE*)from)[i];
  if (i >= 0) ((TYPE*)to)[t + 256] = s[i];
}"""


def gather(emulate, indices, type_name="float"):
    """The lines that read global and shared memory at the indices."""
    memory = np.zeros((2, 1056 * 16), np.uint8)
    found = emulate(GATHER.replace("TYPE", type_name), indices, *memory, block=len(indices))
    return [line for line in found.lines if line.line in (6, 7)]


@pytest.mark.parametrize(
    ("stride", "offset", "sectors"), [(1, 0, 4), (2, 0, 8), (4, 0, 16), (8, 0, 32), (16, 0, 32), (1, 1, 5), (0, 0, 1)]
)
def test_sectors_of_a_strided_load(emulate, stride, offset, sectors):
    line, _ = gather(emulate, LANES * stride + offset)
    assert (line.global_load_requests, line.global_load_sectors) == (1, sectors)


@pytest.mark.parametrize(("stride", "passes"), [(1, 1), (2, 2), (3, 1), (32, 32), (33, 1), (0, 1)])
def test_passes_of_a_strided_shared_load(emulate, stride, passes):
    _, line = gather(emulate, LANES * stride)
    assert (line.shared_requests, line.shared_passes, line.bank_conflicts) == (1, passes, passes - 1)


@pytest.mark.parametrize(("type_name", "size"), [("char", 1), ("short", 2), ("int", 4), ("double", 8), ("int4", 16)])
@pytest.mark.parametrize("repeats", [False, True])
def test_random_accesses_match_a_model_of_each_warp(emulate, type_name, size, repeats):
    indices = np.random.default_rng(size).integers(-200, 1056, 32 if repeats else 200, dtype=np.int32)
    indices = np.tile(abs(indices), 4) if repeats else indices
    sectors = passes = 0
    for first in range(0, len(indices), 32):
        warp, together = indices[first : first + 32].tolist(), 128 // max(4, size)
        sectors += len({i * size // 32 for i in warp if i >= 0})
        for at in range(0, 32, together):
            words = {(i * size + byte) // 4 for i in warp[at : at + together] if i >= 0 for byte in range(size)}
            passes += max(Counter(word % 32 for word in words).values(), default=0)
    from_global, from_shared = gather(emulate, indices, type_name)
    assert (from_global.global_load_sectors, from_shared.shared_passes) == (sectors, passes)


def test_a_warp_parts_and_meets_again(emulate):
    source = """__global__ void k(int* o, int n) {
      int t = threadIdx.x;
      if (t < n) atomicAdd(o + t, 1);
      #pragma unroll 1
      for (int i = 0; i < t % 4; i++)
        atomicAdd(o + t, i);
      o[t] = __activemask();
    }"""
    out = np.zeros(96, np.int32)
    lines = {line.line: line for line in emulate(source, out, 40, block=96).lines}
    assert (lines[3].branches, lines[3].divergent_branches, lines[3].global_atomic_requests) == (3, 1, 2)
    assert (lines[5].divergent_branches, lines[6].global_atomic_requests) == (3 * 3, 3 * 3)
    assert (lines[7].global_store_requests, lines[7].active_lanes) == (3, 32) and (out == -1).all()


def test_a_tiled_matmul_on_paper(emulate):
    source = """__global__ void k(const float* A, const float* B, float* C, int n) {
      __shared__ float a[16][16], b[16][16];
      int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x; float sum = 0;
      for (int k = 0; k < n; k += 16) {
        a[y][x] = A[row * n + k + x]; b[y][x] = B[(k + y) * n + column];
        __syncthreads();
        for (int j = 0; j < 16; j++) sum += a[y][j] * b[j][x];
        __syncthreads();
      }
      C[row * n + column] = sum;
    }"""
    n = 48
    a, b, c = np.random.default_rng(0).random((3, n, n), np.float32)
    found = emulate(source, a, b, c, n, grid=(3, 3), block=(16, 16))
    np.testing.assert_allclose(c, a.astype(float) @ b, rtol=1e-5)
    assert (found.flops, found.bank_conflicts, found.divergent_branches) == (2 * n**3, 0, 0)
    assert (found.global_bytes, found.footprint_bytes) == (4 * (2 * n**3 // 16 + n**2), 4 * 3 * n**2)
    shares = [each.issue_share for each in found.latency_hiding]
    assert shares[0] < shares[-1] / 2 and shares[-1] <= 1
    for barrier in ("__syncthreads();\n        for", "__syncthreads();\n      }"):
        broken = source.replace(barrier, barrier.removeprefix("__syncthreads();"))
        found = emulate(broken, a * 0, b * 0, c, n, grid=(3, 3), block=(16, 16), clean=False)
        assert {each.kind for each in found.hazards} == {"race"}


def test_occupancy_matches_the_calculator():
    with shared("occupancy.csv").open() as file:
        rows = [list(map(int, row)) for row in list(csv.reader(file))[1:]]
    found = [occupancy(f"sm_{sm}", *launch) for sm, *launch, _, _ in rows]
    assert rows and [[each.blocks_per_sm, each.warps_per_sm] for each in found] == [row[4:] for row in rows]


def test_an_access_that_a_loop_repeats_counts_each_time(emulate):
    source = """__global__ void k(volatile int* o, int n) {
      #pragma unroll 1
      for (int i = 0; i < n; i++) { o[threadIdx.x * 2] = i; o[threadIdx.x + 33] = i; }
    }"""
    found = emulate(source, np.zeros(64, np.int32), 5, clean=False)
    assert (found.global_store_sectors, found.hazards[0].count) == (5 * (8 + 4), 5)
