// Rung "vectorised": the loop along a row of the output goes innermost, so one weight serves a vector of pixels.
// Each multiply-add still loads x and y and stores y, so the load ports are the limit.
#include "simd.h"
#include "tasks.h"

struct job {
    float *y;
    const float *x, *weight;
    int64_t C, H, W, F, S;
};

static void one_map(void *shared, int64_t task, int rank) {
    (void)rank;
    const struct job job = *(const struct job *)shared;
    const int64_t S = job.S, height = job.H - S + 1, width = job.W - S + 1;
    const float *weight = job.weight + task % job.F * job.C * S * S;
    float *map = memset(job.y + task * height * width, 0, height * width * sizeof(float));
    for (int64_t c = 0; c < job.C; c++)
        for (int64_t tap = 0; tap < S * S; tap++, weight++)
            for (int64_t i = 0; i < height; i++) {
                const float *x = job.x + ((task / job.F * job.C + c) * job.H + i + tap / S) * job.W + tap % S;
                float *y = map + i * width;
                int64_t j = 0;
                for (; j + LANES <= width; j += LANES) store(y + j, load(y + j) + load(x + j) * *weight);
                for (; j < width; j++) y[j] += x[j] * *weight;
            }
}

void conv(float *y, const float *x, const float *weight, int64_t N, int64_t C, int64_t H, int64_t W, int64_t F,
          int64_t S, int threads) {
    run_tasks(threads, N * F, one_map, &(struct job){y, x, weight, C, H, W, F, S});
}
