"""What threads do together, against NumPy."""

import numpy as np
import pytest

T = np.arange(96)
LANE, FIRST = T % 32, T // 32 * 32
INPUTS = np.random.default_rng(0).integers(-9, 9, (3, len(T)), dtype=np.int32)
A = INPUTS[0]


def over(width, function):
    return np.repeat(function(A.reshape(-1, width), axis=1), width)


def ballot(flags):
    return np.repeat(flags.reshape(-1, 32) @ (1 << np.arange(32)), 32)


def agree(found, expected):
    assert [text for text, values in expected.items() if (found[text] != np.asarray(values).astype("i4")).any()] == []


def test_shuffles_votes_and_counting_barriers(evaluate):
    expected = {}
    for width in (2, 8, 32):
        within = T % width
        expected[f"__shfl_sync(~0u, a, b, {width})"] = A[T - within + INPUTS[1] % width]
        expected[f"__shfl_up_sync(~0u, a, 3, {width})"] = A[np.where(within >= 3, T - 3, T)]
        expected[f"__shfl_down_sync(~0u, (double)a, 1, {width})"] = A[np.where(within + 1 < width, T + 1, T)]
        expected[f"__shfl_xor_sync(~0u, a, 5, {width})"] = A[np.where(T - within + width > (T ^ 5), T ^ 5, T)]
    expected |= {
        "__ballot_sync(~0u, a > 0)": ballot(A > 0),
        "__any_sync(~0u, t == 40)": FIRST == 32,
        "__all_sync(~0u, t != 40)": FIRST != 32,
        "__uni_sync(~0u, t < 40)": FIRST != 32,
        "a > 0 ? __activemask() : 0": ballot(A > 0) * (A > 0),
        "__match_any_sync(~0u, a)": [ballot(A[t] == A)[t] for t in T],
        "__match_all_sync(~0u, t < 40, &c)": (FIRST != 32) * -1,
        "__reduce_add_sync(~0u, a)": over(32, np.sum),
        "__reduce_min_sync(0xffff << (t & 16), a)": over(16, np.min),
        "__syncthreads_count(a > 0)": (A > 0).sum(),
        "__syncthreads_or(t == 70)": 1,
        "__syncthreads_and(t != 70)": 0,
    }
    agree(evaluate(expected, "int", INPUTS, "int", "i4"), expected)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_cooperative_groups(evaluate, arch):
    head = """#include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    #include <cooperative_groups/scan.h>
    namespace cg = cooperative_groups;
    #define TILE(n) cg::tiled_partition<n>(cg::this_thread_block())"""
    positive = np.maximum(A, 0).reshape(-1, 32)
    expected = {
        "(cg::this_thread_block().sync(), cg::this_grid().thread_rank())": T,
        "a > 0 ? cg::coalesced_threads().thread_rank() + 1 : 0": (positive > 0).cumsum(axis=1).ravel() * (A > 0),
        "a > 0 ? cg::reduce(cg::coalesced_threads(), a, cg::plus<int>()) : 0": positive.sum(axis=1)[T // 32] * (A > 0),
    }
    for width in (4, 16, 32):
        expected[f"cg::reduce(TILE({width}), a, cg::plus<int>())"] = over(width, np.sum)
        expected[f"cg::reduce(TILE({width}), (float)a, cg::greater<float>())"] = over(width, np.max)
        expected[f"cg::inclusive_scan(TILE({width}), a)"] = A.reshape(-1, width).cumsum(axis=1).ravel()
    agree(evaluate(expected, "int", INPUTS, "int", "i4", head, arch=arch), expected)


def test_cub(evaluate):
    head = """#include <cub/block/block_reduce.cuh>
    #include <cub/block/block_scan.cuh>
    template <class C> __device__ C made() { __shared__ typename C::TempStorage s; return C(s); }
    __device__ int scan(int a) { made<cub::BlockScan<int, 96>>().InclusiveSum(a, a); return a; }"""
    expected = {
        "made<cub::BlockReduce<float, 96>>().Sum(a) * !t": A.sum() * (T == 0),
        "made<cub::BlockReduce<int, 96>>().Sum(a, 50) * !t": A[:50].sum() * (T == 0),
        "made<cub::BlockReduce<int, 96, cub::BLOCK_REDUCE_RAKING>>().Sum(a) * !t": A.sum() * (T == 0),
        "made<cub::WarpReduce<float>>().Sum(a) * !(t % 32)": over(32, np.sum) * (LANE == 0),
        "scan(a)": A.cumsum(),
    }
    agree(evaluate(expected, "int", INPUTS, "int", "i4", head), expected)


def test_three_dimensions_and_a_partial_warp(emulate):
    source = """__global__ void k(int* o) {
      int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
      int t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
      o[block * 45 + t] = 100 * block + __shfl_sync(~0u, t, 0) + __popc(__activemask());
    }"""
    out = np.zeros((24, 45), np.int32)
    emulate(source, out, grid=(2, 3, 4), block=(5, 3, 3))
    assert (out == 100 * np.arange(24)[:, None] + np.where(np.arange(45) < 32, 32, 32 + 13)).all()
