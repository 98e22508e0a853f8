// Rung "separate": add, then relu, as two ops would. The sum goes out to memory and comes back, so five
// arrays' worth of bytes move where three would do.
#include <stdint.h>

void add_relu(float *out, const float *x, const float *y, int64_t R, int64_t C, int threads) {
    (void)threads;
    for (int64_t i = 0; i < R * C; i++) out[i] = x[i] + y[i];
    for (int64_t i = 0; i < R * C; i++) out[i] = out[i] < 0 ? 0 : out[i];
}
