// y = x / sqrt(mean(x^2) + eps) * weight, along each row. Written out in torch, it is six passes.
#include "steps.h"

struct job {
    float *y;
    const float *x;
    const loose_float *weight;
    int64_t R, C;
    double eps;
};

static inline double sum_of_squares(const float *x, int64_t C) {
    enum { CHAINS = 4, STRIDE = CHAINS * LANES, RUN = 128 * STRIDE };  // a long row is summed in runs
    double sum = 0;
    int64_t i = 0;
    while (i + STRIDE <= C) {
        vec sums[CHAINS] = {0};
        for (const int64_t end = least(i + RUN, C); i + STRIDE <= end; i += STRIDE) {
            UNROLL for (int j = 0; j < CHAINS; j++) sums[j] += load(x + i + j * LANES) * load(x + i + j * LANES);
        }
        sum += sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    for (; i < C; i++) sum += x[i] * x[i];
    return sum;
}

static void normalise_rows(const void *shared, int64_t first, int64_t end) {
    const struct job job = *(const struct job *)shared;
    const int64_t C = job.C;
    for (int64_t row = first; row < end; row++) {
        const float *x = job.x + row * C, scale = 1 / sqrtf((float)(sum_of_squares(x, C) / C) + (float)job.eps);
        float *y = job.y + row * C;
        int64_t i = 0;
        for (; i + LANES <= C; i += LANES) store(y + i, load(x + i) * scale * load(job.weight + i));
        for (; i < C; i++) y[i] = x[i] * scale * job.weight[i];
    }
}

void rmsnorm(float *y, const float *x, const loose_float *weight, int64_t R, int64_t C, float eps, int threads) {
    run_rows(threads, R, C, normalise_rows, &(struct job){y, x, weight, R, C, eps});
}

void rmsnorm_step(const struct job *job, struct worker *worker) {
    share_rows(worker, job->R, job->C, normalise_rows, job);
}
