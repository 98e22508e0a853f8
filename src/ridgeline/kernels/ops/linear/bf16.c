// Rung "bf16": half the bytes to stream. A bf16 is the upper half of a float, so widening it is a shift.
// The arithmetic stays fp32, and needs no bf16 instructions.
#include "simd.h"

typedef uint16_t weight;
typedef weight narrow __attribute__((vector_size(LANES * sizeof(weight))));

INLINE vec widen(const weight *w) {
    narrow stored;
    memcpy(&stored, w, sizeof stored);
#if defined(X86) && VECTOR_BYTES == 64  // gcc would convert each half on its own
    return (vec)((uvec)_mm512_cvtepu16_epi32((__m256i)stored) << 16);
#elif defined(X86)
    return (vec)((uvec)_mm256_cvtepu16_epi32((__m128i)stored) << 16);
#else
    return (vec)(__builtin_convertvector(stored, uvec) << 16);
#endif
}

#include "panels.h"
