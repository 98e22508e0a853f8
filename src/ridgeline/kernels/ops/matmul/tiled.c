// Rung "tiled": the same sums, in an order that reuses what the cache holds.
#include "blocks.h"

void matmul(float *c, const float *a, const float *b, int64_t M, int64_t K, int64_t N, int threads) {
    (void)threads;
    for (int64_t i = 0; i < M; i += MC) multiply_rows(c + i * N, a + i * K, b, least(MC, M - i), K, N);
}
