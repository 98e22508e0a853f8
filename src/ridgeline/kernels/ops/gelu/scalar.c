// Rung "scalar": x times the normal distribution's CDF, through libm. A call costs tens of cycles a float,
// so this op, which looks memory-bound on paper, is far from it.
#include <math.h>
#include <stdint.h>

void gelu(float *y, const float *x, int64_t R, int64_t C, int threads) {
    (void)threads;
    for (int64_t i = 0; i < R * C; i++) y[i] = 0.5f * x[i] * (1 + erff(x[i] * 0.70710678f));
}
