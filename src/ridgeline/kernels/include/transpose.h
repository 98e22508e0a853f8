// Transposes in registers, so that both the reads and the writes are whole vectors.
#pragma once

#include "simd.h"

#ifdef X86
INLINE __m128 load_quad(const void *from) { return _mm_loadu_ps(from); }
#endif

// Four floats from every fourth row, side by side.
INLINE vec load_quads(const loose_float *from, int64_t row) {
#if defined(X86) && VECTOR_BYTES == 32
    return _mm256_insertf128_ps(_mm256_castps128_ps256(load_quad(from)), load_quad(from + 4 * row), 1);
#elif defined(X86)
    vec quads = _mm512_broadcast_f32x4(load_quad(from));
    quads = _mm512_insertf32x4(quads, load_quad(from + 4 * row), 1);
    quads = _mm512_insertf32x4(quads, load_quad(from + 8 * row), 2);
    return _mm512_insertf32x4(quads, load_quad(from + 12 * row), 3);
#else
    float lanes[LANES];
    UNROLL for (int i = 0; i < LANES; i += 4) memcpy(lanes + i, from + i * row, 4 * sizeof(float));
    return load(lanes);
#endif
}

// These stay within each group of four lanes, where a shuffle is cheapest.
#define ZIP_LOW(lane) ((lane) / 4 * 4 + (lane) % 4 / 2 + (lane) % 2 * LANES)
#define ZIP_HIGH(lane) (ZIP_LOW(lane) + 2)
#define PAIRS_LOW(lane) ((lane) / 4 * 4 + (lane) % 2 + (lane) % 4 / 2 * LANES)
#define PAIRS_HIGH(lane) (PAIRS_LOW(lane) + 2)

// LANES rows of four floats become four rows of LANES.
INLINE void transpose_block(float *to, int64_t to_row, const loose_float *from, int64_t from_row) {
    const vec a = load_quads(from, from_row), b = load_quads(from + from_row, from_row);
    const vec c = load_quads(from + 2 * from_row, from_row), d = load_quads(from + 3 * from_row, from_row);
    const vec ab_low = SHUFFLE(a, b, ZIP_LOW), ab_high = SHUFFLE(a, b, ZIP_HIGH);
    const vec cd_low = SHUFFLE(c, d, ZIP_LOW), cd_high = SHUFFLE(c, d, ZIP_HIGH);
    store(to, SHUFFLE(ab_low, cd_low, PAIRS_LOW));
    store(to + to_row, SHUFFLE(ab_low, cd_low, PAIRS_HIGH));
    store(to + 2 * to_row, SHUFFLE(ab_high, cd_high, PAIRS_LOW));
    store(to + 3 * to_row, SHUFFLE(ab_high, cd_high, PAIRS_HIGH));
}

// to[j][i] = from[i][j], where `from` has `rows` by `columns`.
static inline void transpose(float *to, int64_t to_row, const loose_float *from, int64_t from_row, int64_t rows,
                             int64_t columns) {
    const int64_t whole_rows = rows / LANES * LANES, whole_columns = columns / 4 * 4;
    for (int64_t i = 0; i < whole_rows; i += LANES)
        for (int64_t j = 0; j < whole_columns; j += 4)
            transpose_block(to + j * to_row + i, to_row, from + i * from_row + j, from_row);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; j++)
            to[j * to_row + i] = from[i * from_row + j];
}
