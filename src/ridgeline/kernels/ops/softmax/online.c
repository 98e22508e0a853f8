// Rung "online": one pass finds both the maximum and the sum, by rescaling the sum whenever the maximum rises.
// It saves a read of the row, which gains little while a scalar exp is the limit. Flash attention rests on it.
#include <float.h>
#include <math.h>
#include <stdint.h>

void softmax(float *y, const float *x, int64_t R, int64_t C, int threads) {
    (void)threads;
    for (int64_t row = 0; row < R; row++, x += C, y += C) {
        float peak = -FLT_MAX;  // not infinite, or a masked first element would give inf - inf
        double sum = 0;
        for (int64_t i = 0; i < C; i++) {
            if (x[i] > peak) {
                sum *= expf(peak - x[i]);
                peak = x[i];
            }
            sum += expf(x[i] - peak);
        }
        for (int64_t i = 0; i < C; i++) y[i] = expf(x[i] - peak) / (float)sum;
    }
}
