// Rung "scalar": mean, variance, then normalise. C fixes the order of a sum, so the compiler may not
// vectorise the first two loops, and each addition waits for the one before.
#include <math.h>
#include <stdint.h>

void layernorm(float *y, const float *x, const float *weight, const float *bias, int64_t R, int64_t C, int threads) {
    (void)threads;
    for (int64_t row = 0; row < R; row++, x += C, y += C) {
        double sum = 0, squares = 0;
        for (int64_t i = 0; i < C; i++) sum += x[i];
        const float mean = (float)(sum / C);
        for (int64_t i = 0; i < C; i++) squares += (x[i] - mean) * (x[i] - mean);
        const float scale = 1 / sqrtf((float)(squares / C) + 1e-5f);
        for (int64_t i = 0; i < C; i++) y[i] = (x[i] - mean) * scale * weight[i] + bias[i];
    }
}
