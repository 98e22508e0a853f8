// Rung "int8": a quarter of the bytes, and integer dot products. Each output column has its own scale, which
// multiplies the finished sum. x is rounded to 16 bits and not to 8, so its outliers cost next to no accuracy.
#include "pairs.h"
#include "tile.h"

#define INTEGER
#define KC 512
enum { GROUP = 1, GROUP_BYTES = NR * 2, ONE_ROW_STREAMS = 4, LARGEST_WEIGHT = 127 };

INLINE vec widen(const char *group, int step, int j) {
    typedef int8_t narrow __attribute__((vector_size(VECTOR_BYTES / 2)));
    narrow stored;
    memcpy(&stored, group + (step + j) * sizeof stored, sizeof stored);
#if defined(X86_PAIRS) && VECTOR_BYTES == 64  // gcc would convert each half on its own
    return (vec)_mm512_cvtepi8_epi16((__m256i)stored);
#elif defined(X86_PAIRS)
    return (vec)_mm256_cvtepi8_epi16((__m128i)stored);
#else
    return arranged(__builtin_convertvector(stored, pairs));
#endif
}

#include "panels.h"
