// The micro-kernel under matmul, linear and attention: a tile of a product, summed in registers.
//
// A step of the depth loads NV vectors of B and MR floats of A, and does MR x NV multiply-adds with them.
// AVX2's 16 registers hold 6 x 2 sums; AVX-512's and NEON's 32 hold 6 x 4.
#pragma once

#include "simd.h"

#if VECTOR_BYTES == 64 || defined(__aarch64__)
enum { NV = 4 };
#else
enum { NV = 2 };
#endif
enum { MR = 6, NR = NV * LANES };  // B comes in panels: NR columns, one step after another

INLINE vec multiply_add(vec sum, vec a, vec b) {
#if defined(X86) && defined(__FMA__)
    // With the registers this full, gcc moves sums between them and spills some, which costs up to a fifth.
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
    return sum + a * b;
#endif
}

// sums += (a column of A) times (a row of B)
INLINE void outer_product(vec sums[][NV], const int rows, const float *a, int64_t a_row, const vec b[NV]) {
    UNROLL for (int i = 0; i < rows; i++) {
        const vec scalar = splat(a[i * a_row]);
        UNROLL for (int j = 0; j < NV; j++) sums[i][j] = multiply_add(sums[i][j], scalar, b[j]);
    }
}

INLINE void clear_tile(vec sums[][NV], const int rows) {
    UNROLL for (int i = 0; i < rows; i++) UNROLL for (int j = 0; j < NV; j++) sums[i][j] = (vec){0};
}

INLINE void load_row(vec row[NV], const loose_float *from) {
    UNROLL for (int j = 0; j < NV; j++) row[j] = load(from + j * LANES);
}

INLINE void store_row(float *to, const vec row[NV]) {
    UNROLL for (int j = 0; j < NV; j++) store(to + j * LANES, row[j]);
}

static __attribute__((noinline, unused)) void write_edge(float *c, int64_t c_row, const float *tile, int rows,
                                                         int64_t columns, bool add) {
    for (int i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++) c[i * c_row + j] = tile[i * NR + j] + (add ? c[i * c_row + j] : 0);
}

// Stores the tile, or adds it to what is there. At C's right edge fewer than NR columns are left.
INLINE void write_tile(float *c, int64_t c_row, vec sums[][NV], const int rows, int64_t columns, bool add) {
    if (columns < NR) {
        float tile[MR * NR];
        UNROLL for (int i = 0; i < rows; i++) store_row(tile + i * NR, sums[i]);
        write_edge(c, c_row, tile, rows, columns, add);
        return;
    }
    // All loads first: one that follows a store to an address 4096 bytes away waits for it.
    if (add) {
        UNROLL for (int i = 0; i < rows; i++) {
            UNROLL for (int j = 0; j < NV; j++) sums[i][j] += load(c + i * c_row + j * LANES);
        }
    }
    UNROLL for (int i = 0; i < rows; i++) store_row(c + i * c_row, sums[i]);
}

INLINE void prefetch_tile(const float *c, int64_t c_row, const int rows) {
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int j = 0; j < NR; j += LINE) prefetch(c + i * c_row, j * sizeof(float));
        prefetch(c + i * c_row, (NR - 1) * sizeof(float));  // a row needn't start on a cache line
    }
}

// A tile goes through its depth in turns of this many steps.
enum { TURN = 8 };

// Starts to fetch the tile below this one, a row every 8 turns. All at once, the misses would stall the core.
INLINE void prefetch_below(const float *c, int64_t c_row, int64_t turn) {
    if (turn % 8 == 0 && turn < 8 * MR) {
        UNROLL for (int j = NR - 1; j >= 0; j -= LINE) prefetch_l2(c, ((MR + turn / 8) * c_row + j) * sizeof(float));
    }
}

// How many of the rows that are left the next tile takes. A tile of one or two rows has too few sums to
// hide a multiply-add's latency, so 13 rows go as 5, 4, 4 and not as 6, 6, 1.
INLINE int next_rows(int64_t left) { return left > 3 * MR ? MR : (int)ceil_div(left, ceil_div(left, MR)); }

// Calls f(n, ...) with n a constant, so that each height of tile is compiled on its own.
#define FOR_HEIGHT(rows, f, ...)         \
    switch (rows) {                      \
    case 1: f(1, __VA_ARGS__); break;    \
    case 2: f(2, __VA_ARGS__); break;    \
    case 3: f(3, __VA_ARGS__); break;    \
    case 4: f(4, __VA_ARGS__); break;    \
    case 5: f(5, __VA_ARGS__); break;    \
    default: f(MR, __VA_ARGS__); break;  \
    }
