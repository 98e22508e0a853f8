// Rung "scalar", in the tanh form that GPT-2 uses: a libm call for each float.
#include <math.h>
#include <stdint.h>

void gelu_tanh(float *y, const float *x, int64_t R, int64_t C, int threads) {
    (void)threads;
    for (int64_t i = 0; i < R * C; i++) {
        const float cubic = x[i] + 0.044715f * x[i] * x[i] * x[i];
        y[i] = 0.5f * x[i] * (1 + tanhf(0.79788456f * cubic));  // the root of 2 / pi
    }
}
