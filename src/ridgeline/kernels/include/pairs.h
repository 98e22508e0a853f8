// Integer dot products. A lane's 32 bits hold two int16 that follow each other in the depth, and one instruction
// multiplies both by a pair of x and adds them to the lane's sum: twice the products that floats give.
// They travel as floats, so that the register tile serves both.
#pragma once

#include "simd.h"

#if defined(X86) && (VECTOR_BYTES == 32 || defined(__AVX512BW__))
#define X86_PAIRS
#if VECTOR_BYTES == 64
typedef __m512i integers;
#else
typedef __m256i integers;
#endif
#elif defined(__aarch64__) && VECTOR_BYTES == 16
#define NEON_PAIRS
#include <arm_neon.h>
#endif

typedef int16_t pairs __attribute__((vector_size(VECTOR_BYTES)));

// NEON multiplies half a vector at a time, so there the weights' first members come before all their second ones.
INLINE vec arranged(pairs w) {
#ifdef NEON_PAIRS
    return (vec)vqtbl1q_u8((uint8x16_t)w, (uint8x16_t){0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15});
#else
    return (vec)w;
#endif
}

INLINE vec pair_at(const float *x) {
    int32_t bits;
    memcpy(&bits, x, sizeof bits);
    return (vec)(bits + (ivec){0});
}

INLINE vec add_pairs(vec sum, vec x, vec w) {
#if defined(X86_PAIRS) && VECTOR_BYTES == 64 && defined(__AVX512VNNI__)
    __asm__ volatile("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    return sum;
#elif defined(X86_PAIRS) && VECTOR_BYTES == 32 && defined(__AVXVNNI__)
    return (vec)_mm256_dpwssd_avx_epi32((integers)sum, (integers)x, (integers)w);
#elif defined(X86_PAIRS)
    vec products;  // as one statement, or gcc makes all of a step's products first, and spills them
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(x), "v"(w));
    return sum;
#elif defined(NEON_PAIRS)
    const int32x4_t first = vmlal_laneq_s16((int32x4_t)sum, vget_low_s16((int16x8_t)w), (int16x8_t)x, 0);
    return (vec)vmlal_high_laneq_s16(first, (int16x8_t)w, (int16x8_t)x, 1);
#else
    const ivec firsts = ((ivec)((uvec)x << 16) >> 16) * ((ivec)((uvec)w << 16) >> 16);
    return (vec)((ivec)sum + firsts + ((ivec)x >> 16) * ((ivec)w >> 16));
#endif
}

// Rounds `count` floats to int16, pads them with zeros to a multiple of 16, and gives the value of one unit.
// The unit is as fine as the largest float allows, and as a sum with weights up to `largest_weight` allows in int32.
// NaN and infinity make it NaN.
static inline float quantise_row(int16_t *to, const float *x, int64_t count, float largest_weight) {
    typedef int16_t narrow __attribute__((vector_size(VECTOR_BYTES / 2)));
    vec peaks = {0}, totals = {0};
    for (int64_t k = 0; k < count; k += LANES) {
        const vec size = magnitude(load_up_to(x + k, count - k));
        peaks = larger(size, peaks), totals += size * 0x1p-31f;
    }
    // Rounding can add half a unit to each.
    const float room = 0.999f - 0x1p-32f * count * largest_weight, total = sum_of_lanes(totals);
    const float unit = fmaxf(fmaxf(largest_lane(peaks) / 32767, total * largest_weight / room), 0x1p-120f);
    const float inverse = total < INFINITY ? 1 / unit : 0, rounder = 0x1.8p23f;  // which leaves an integer's low bits
    for (int64_t k = 0; k < ceil_div(count, 16) * 16; k += LANES) {
        const vec values = k < count ? load_up_to(x + k, count - k) : (vec){0};
        const narrow whole = __builtin_convertvector((ivec)(values * inverse + rounder), narrow);
        memcpy(to + k, &whole, sizeof whole);
    }
    if (inverse == 0) memset(to, 0, count * sizeof *to);
    return inverse == 0 ? NAN : unit;
}
