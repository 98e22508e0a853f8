// One vector type, as wide as the CPU's registers, and the few operations that C has no operator for.
// Any width runs on any CPU: define VECTOR_BYTES, and the compiler splits what is too wide.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifndef VECTOR_BYTES
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#endif

// X86(max_ps) is that intrinsic at our width. It is defined only where the CPU has the width.
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
#define X86(name) _mm512_##name
#elif VECTOR_BYTES == 32 && defined(__AVX2__)
#define X86(name) _mm256_##name
#endif
#ifdef X86
#include <immintrin.h>
#endif

typedef float vec __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ivec __attribute__((vector_size(VECTOR_BYTES)));  // a comparison gives all ones or all zeros
typedef uint32_t uvec __attribute__((vector_size(VECTOR_BYTES)));
typedef float loose_float __attribute__((aligned(1)));  // at any byte, as in a checkpoint's mapped file
enum { LANES = VECTOR_BYTES / sizeof(float), LINE_BYTES = 64, LINE = LINE_BYTES / sizeof(float) };

// With both of these, an argument that is constant at the call fixes the loop's length, and a small array
// of vectors then lives in registers.
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define ROLLED _Pragma("GCC unroll 1")

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The size of the equal parts, each a multiple of `unit`, that cut `total` into as few as `limit` allows.
INLINE int64_t even_part(int64_t total, int64_t limit, int64_t unit) {
    return ceil_div(ceil_div(total, ceil_div(total, limit)), unit) * unit;
}

// A prefetch never faults, so it may run past an array's end. A C pointer may not, hence the integer.
INLINE void prefetch(const void *base, int64_t bytes) { __builtin_prefetch((void *)((uintptr_t)base + bytes), 0, 3); }
INLINE void prefetch_once(const void *base, int64_t bytes) {
    __builtin_prefetch((void *)((uintptr_t)base + bytes), 0, 0);
}
INLINE void prefetch_l2(const void *base, int64_t bytes) {
    __builtin_prefetch((void *)((uintptr_t)base + bytes), 0, 2);
}

INLINE vec splat(float value) { return value - (vec){0}; }  // x - 0 is x, even for -0, so it costs nothing

INLINE vec load(const void *from) {  // from any address
    vec value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(float *to, vec value) { memcpy(to, &value, sizeof value); }

// For an output that no cache could keep. `to` is aligned to a vector, and finish_stores follows the last.
enum { UNCACHED_FLOATS = 8 << 20 };
#ifdef X86
INLINE void store_past_cache(float *to, vec value) { X86(stream_ps)(to, value); }
INLINE void finish_stores(void) { _mm_sfence(); }
#else
INLINE void store_past_cache(float *to, vec value) { store(to, value); }  // Arm cores notice by themselves
INLINE void finish_stores(void) {}
#endif

// For the end of a row, where fewer than LANES floats are left.
#if defined(X86) && VECTOR_BYTES == 64  // the lanes that a mask leaves out touch no memory
INLINE vec load_part(const loose_float *from, int64_t count, float filler) {
    return _mm512_mask_loadu_ps(splat(filler), (1u << count) - 1, from);
}

INLINE void store_part(float *to, vec value, int64_t count) { _mm512_mask_storeu_ps(to, (1u << count) - 1, value); }
#else
INLINE vec load_part(const loose_float *from, int64_t count, float filler) {
    float lanes[LANES];
    store(lanes, splat(filler));
    memcpy(lanes, from, count * sizeof(float));
    return load(lanes);
}

INLINE void store_part(float *to, vec value, int64_t count) {
    float lanes[LANES];
    store(lanes, value);
    memcpy(to, lanes, count * sizeof(float));
}
#endif

// One loop for a row and its end: `left` floats remain, and the lanes beyond them read as zero.
INLINE vec load_up_to(const loose_float *from, int64_t left) {
    return __builtin_expect(left >= LANES, 1) ? load(from) : load_part(from, left, 0);
}

INLINE void store_up_to(float *to, vec value, int64_t left) {
    if (__builtin_expect(left >= LANES, 1)) store(to, value);
    else store_part(to, value, left);
}

INLINE vec choose(ivec mask, vec yes, vec no) { return (vec)((mask & (ivec)yes) | (~mask & (ivec)no)); }

// Both give b if either is NaN.
INLINE vec larger(vec a, vec b) {
#ifdef X86
    return X86(max_ps)(a, b);
#else
    return choose(a > b, a, b);
#endif
}

INLINE vec smaller(vec a, vec b) {
#ifdef X86
    return X86(min_ps)(a, b);
#else
    return choose(a < b, a, b);
#endif
}

INLINE vec square_root(vec x) {
#ifdef X86
    return X86(sqrt_ps)(x);
#elif defined(__aarch64__) && VECTOR_BYTES == 16
    __asm__("fsqrt %0.4s, %0.4s" : "+w"(x));  // sqrtf may set errno, which keeps a loop of it scalar
    return x;
#else
    for (int i = 0; i < LANES; i++) x[i] = sqrtf(x[i]);
    return x;
#endif
}

INLINE vec magnitude(vec x) { return (vec)((ivec)x & INT32_MAX); }

// EACH_LANE(f) is f(0), f(1), ... f(LANES - 1).
#define FOUR_LANES(f, i) f(i), f(i + 1), f(i + 2), f(i + 3)
#if VECTOR_BYTES == 64
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4), FOUR_LANES(f, 8), FOUR_LANES(f, 12)
#elif VECTOR_BYTES == 32
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4)
#else
#define EACH_LANE(f) FOUR_LANES(f, 0)
#endif
#define ITSELF(lane) (lane)
#define LANE_NUMBERS ((ivec){EACH_LANE(ITSELF)})

// Lane i of the result is lane source(i) of a and b, laid end to end.
#ifdef __clang__
#define SHUFFLE(a, b, source) __builtin_shufflevector(a, b, EACH_LANE(source))
#else
#define SHUFFLE(a, b, source) __builtin_shuffle(a, b, (ivec){EACH_LANE(source)})
#endif

// Each step pairs every lane with another, so log2(LANES) steps reach them all.
#define ACROSS_8(lane) ((lane) ^ (8 % LANES))
#define ACROSS_4(lane) ((lane) ^ (4 % LANES))
#define ACROSS_2(lane) ((lane) ^ 2)
#define ACROSS_1(lane) ((lane) ^ 1)

INLINE float sum_of_lanes(vec x) {
    if (LANES > 8) x += SHUFFLE(x, x, ACROSS_8);
    if (LANES > 4) x += SHUFFLE(x, x, ACROSS_4);
    x += SHUFFLE(x, x, ACROSS_2);
    x += SHUFFLE(x, x, ACROSS_1);
    return x[0];
}

INLINE float largest_lane(vec x) {
    if (LANES > 8) x = larger(x, SHUFFLE(x, x, ACROSS_8));
    if (LANES > 4) x = larger(x, SHUFFLE(x, x, ACROSS_4));
    x = larger(x, SHUFFLE(x, x, ACROSS_2));
    return larger(x, SHUFFLE(x, x, ACROSS_1))[0];
}
