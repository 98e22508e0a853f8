// The types that a tensor's elements may have in memory. Arithmetic is float32 or int64 whatever they are.
#pragma once

#include "simd.h"

enum type { FLOAT32, BFLOAT16, FLOAT16, INT64, INT32, INT8, BOOL, COUNTER };  // a counter's address is its value

typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE int64_t bytes_of(int64_t type) {
    return type == INT64 ? 8 : type == FLOAT32 || type == INT32 ? 4 : type == BFLOAT16 || type == FLOAT16 ? 2 : 1;
}

INLINE const void *element(const void *base, int64_t type, int64_t at) {
    return (const char *)base + at * bytes_of(type);
}

INLINE uvec zero_extended(halves stored) {
#if defined(X86) && VECTOR_BYTES == 64  // gcc would convert each half on its own
    return (uvec)_mm512_cvtepu16_epi32((__m256i)stored);
#elif defined(X86)
    return (uvec)_mm256_cvtepu16_epi32((__m128i)stored);
#else
    return __builtin_convertvector(stored, uvec);
#endif
}

INLINE vec from_fp16(halves stored) {
#if defined(X86) && VECTOR_BYTES == 64
    return _mm512_cvtph_ps((__m256i)stored);
#elif defined(X86) && defined(__F16C__)
    return _mm256_cvtph_ps((__m128i)stored);
#elif defined(__aarch64__) && VECTOR_BYTES == 16
    vec wide;
    __asm__("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(stored));
    return wide;
#else
    const uvec bits = zero_extended(stored), size = (bits & 0x7fff) << 13;  // the exponents' biases are 112 apart
    const uvec special = (uvec)(size >= 0x7c00 << 13) & 0x7f800000;
    return (vec)((uvec)((vec)size * 0x1p112f) | special | (bits & 0x8000) << 16);
#endif
}

// LANES floats of any of the three types. A bf16 is the upper half of a float, so widening it is a shift.
INLINE vec load_as(const int64_t type, const void *base, int64_t at) {
    if (type == FLOAT32) return load(element(base, type, at));
    halves stored;
    memcpy(&stored, element(base, type, at), sizeof stored);
    return type == BFLOAT16 ? (vec)(zero_extended(stored) << 16) : from_fp16(stored);
}

INLINE float float_at(const int64_t type, const void *base, int64_t at) {
    if (type == FLOAT32) return *(const loose_float *)element(base, type, at);
    uint16_t bits;
    memcpy(&bits, element(base, BFLOAT16, at), sizeof bits);
    return load_as(type, &(halves){bits}, 0)[0];
}

INLINE void widen_floats(const int64_t type, float *to, const void *from, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) store(to + i, load_as(type, from, i));
    ROLLED for (; i < count; i++) to[i] = float_at(type, from, i);
}

INLINE uint32_t bits_of(float x) {
    uint32_t bits;
    return memcpy(&bits, &x, sizeof bits), bits;
}

// Both round to the nearest, and ties to even.
INLINE uint16_t to_bf16(float x) { return x != x ? 0x7fc0 : (bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) >> 16; }

INLINE uint16_t to_fp16(float x) {
    const float size = fabsf(x);
    const uint32_t rebiased = bits_of(size) - (112u << 23), normal = (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13;
    const uint32_t small = bits_of(size + 0.5f) - bits_of(0.5f);  // floats near a half are fp16's least step apart
    return (bits_of(x) >> 16 & 0x8000) | (x != x ? 0x7e00 : size >= 65520 ? 0x7c00 : size < 0x1p-14f ? small : normal);
}

// Calls f(type, ...) with the type a constant.
#define FOR_FLOAT_TYPE(type, f, ...)                 \
    switch (type) {                                  \
    case FLOAT32: f(FLOAT32, __VA_ARGS__); break;    \
    case BFLOAT16: f(BFLOAT16, __VA_ARGS__); break;  \
    default: f(FLOAT16, __VA_ARGS__); break;         \
    }
