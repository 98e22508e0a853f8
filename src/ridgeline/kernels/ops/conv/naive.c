// Rung "naive": a loop for each axis, and one sum at a time.
#include <stdint.h>

void conv(float *y, const float *x, const float *weight, int64_t N, int64_t C, int64_t H, int64_t W, int64_t F,
          int64_t S, int threads) {
    (void)threads;
    for (int64_t n = 0; n < N; n++)
        for (int64_t f = 0; f < F; f++)
            for (int64_t i = 0; i + S <= H; i++)
                for (int64_t j = 0; j + S <= W; j++) {
                    float sum = 0;
                    for (int64_t c = 0; c < C; c++)
                        for (int64_t u = 0; u < S; u++)
                            for (int64_t v = 0; v < S; v++)
                                sum += x[((n * C + c) * H + i + u) * W + j + v] * weight[((f * C + c) * S + u) * S + v];
                    *y++ = sum;
                }
}
