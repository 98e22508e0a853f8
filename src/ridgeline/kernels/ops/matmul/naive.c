// Rung "naive": the definition. Each step of a dot product jumps a whole row down B, so it uses one float
// of each cache line that it loads, and each addition waits for the one before.
#include <stdint.h>

void matmul(float *c, const float *a, const float *b, int64_t M, int64_t K, int64_t N, int threads) {
    (void)threads;
    for (int64_t i = 0; i < M; i++)
        for (int64_t j = 0; j < N; j++) {
            float sum = 0;
            for (int64_t k = 0; k < K; k++) sum += a[i * K + k] * b[k * N + j];
            c[i * N + j] = sum;
        }
}
