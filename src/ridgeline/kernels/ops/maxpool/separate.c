// Rung "separate": a pass over the whole image for each place in the window, as a maximum of strided slices
// would make. Each pass uses a part of every cache line that it loads, and rewrites the whole output.
#include <stdint.h>

void maxpool(float *y, const float *x, int64_t H, int64_t W, int64_t S, int threads) {
    (void)threads;
    for (int64_t down = 0; down < S; down++)
        for (int64_t across = 0; across < S; across++)
            for (int64_t i = 0; i < H / S; i++)
                for (int64_t j = 0; j < W / S; j++) {
                    const float value = x[(i * S + down) * W + j * S + across];
                    float *best = &y[i * (W / S) + j];
                    if (down + across == 0 || value > *best || value != value) *best = value;  // NaN wins
                }
}
