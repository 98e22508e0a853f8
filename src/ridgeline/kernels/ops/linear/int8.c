// Rung "int8": a quarter of the bytes. Each output column has its own scale, which multiplies the finished
// sum and not every weight. x stays fp32, so its outliers cost no accuracy.
#include "simd.h"

typedef int8_t weight;

INLINE vec widen(const weight *w) {
#if defined(X86) && VECTOR_BYTES == 64  // gcc would convert a few lanes at a time
    const ivec whole = (ivec)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)w));
#elif defined(X86)
    const ivec whole = (ivec)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)w));
#else
    // Four bytes are one word. Copy it to four lanes, move each one's own byte to the top, and shift it back down.
    uvec words;
    UNROLL for (int lane = 0; lane < LANES; lane++) {
        uint32_t word;
        memcpy(&word, w + lane / 4 * 4, sizeof word);
        words[lane] = word;
    }
    const ivec whole = (ivec)(words << (uvec)(24 - LANE_NUMBERS % 4 * 8)) >> 24;
#endif
    return __builtin_convertvector(whole, vec);
}

#include "panels.h"
