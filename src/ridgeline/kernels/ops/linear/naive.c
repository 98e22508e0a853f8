// Rung "naive": a dot product for each output, on the weights as torch stores them: [N, K].
// With M rows of x it reads all of them M times.
#include <stdint.h>

void linear(float *y, const float *x, const float *weight, const float *bias, int64_t M, int64_t K, int64_t N,
            int threads) {
    (void)threads;
    for (int64_t i = 0; i < M; i++)
        for (int64_t j = 0; j < N; j++) {
            float sum = bias[j];
            for (int64_t k = 0; k < K; k++) sum += x[i * K + k] * weight[j * K + k];
            y[i * N + j] = sum;
        }
}
