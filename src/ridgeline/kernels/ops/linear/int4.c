// Rung "int4": four bits pick one of 16 levels, and each 16 weights of a column share a multiplier of 0 to 127.
// Level times multiplier is an int16, so a sum needs no floats until its end, where the column's scale applies.
//
// A group is [2][NR][4] bytes of codes and then NR multipliers. A column's word h holds weights 8h to 8h + 7:
// in its bytes' low halves weights 0, 2, 1, 3, and in their high halves 4, 6, 5, 7.
#include "int4_levels.h"
#include "pairs.h"
#include "tile.h"

#define INTEGER
#define KC 288  // a deeper sum would need coarser units of x to stay within int32
enum { GROUP = 8, GROUP_BYTES = NR * 9, ONE_ROW_STREAMS = 2 };

INLINE vec widen(const char *group, int step, int j) {
    const uvec codes = (uvec)load(group + (step / 4 * NV + j) * VECTOR_BYTES) >> (step / 2 % 2 * 4) & 0x0f0f0f0f;
    const uint8_t *multipliers = (const uint8_t *)group + NR * 8 + j * LANES;
#ifdef X86_PAIRS
#if VECTOR_BYTES == 64
    const integers table = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)LEVELS));
    const integers each = _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)multipliers));
#else
    const integers table = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)LEVELS));
    const integers each = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)multipliers));
#endif
    // Multiplying neighbouring bytes by (m, 0) or by (0, m) picks one, widens it and scales it.
    const uvec both = (uvec)each | (uvec)each << 16;
    return (vec)X86(maddubs_epi16)((integers)(both << (step % 2 * 8)), X86(shuffle_epi8)(table, (integers)codes));
#else
    typedef uint16_t unsigned_pairs __attribute__((vector_size(VECTOR_BYTES)));
    uvec each = {0};
    UNROLL for (int lane = 0; lane < LANES; lane++) each[lane] = multipliers[lane];
#ifdef NEON_PAIRS
    const unsigned_pairs levels = (unsigned_pairs)vqtbl1q_s8(vld1q_s8(LEVELS), (uint8x16_t)codes);
#else
    int8_t bytes[VECTOR_BYTES];
    memcpy(bytes, &codes, sizeof bytes);
    ROLLED for (int at = 0; at < VECTOR_BYTES; at++) bytes[at] = LEVELS[bytes[at]];
    const unsigned_pairs levels = (unsigned_pairs)load(bytes);
#endif
    return arranged(((pairs)(levels << (step % 2 ? 0 : 8)) >> 8) * (pairs)(each | each << 16));
#endif
}

#include "panels.h"
