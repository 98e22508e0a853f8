// Rung "three-pass": the row's maximum, then the sum of exponentials, then the quotients.
// Subtracting the maximum changes no result, but without it exp overflows at 89.
#include <math.h>
#include <stdint.h>

void softmax(float *y, const float *x, int64_t R, int64_t C, int threads) {
    (void)threads;
    for (int64_t row = 0; row < R; row++, x += C, y += C) {
        float peak = -INFINITY;
        for (int64_t i = 0; i < C; i++) peak = x[i] > peak ? x[i] : peak;
        double sum = 0;  // a float would drop the small terms of a long row
        for (int64_t i = 0; i < C; i++) sum += expf(x[i] - peak);
        for (int64_t i = 0; i < C; i++) y[i] = expf(x[i] - peak) / (float)sum;
    }
}
