// Rung "fused": one pass gives both the mean and the variance, and the next row is fetched while this one is
// written.
#include "moments.h"
#include "steps.h"

struct job {
    float *y;
    const float *x;
    const loose_float *weight, *bias;  // the bias may be NULL
    int64_t R, C;
    double eps;
};

static void normalise_rows(const void *shared, int64_t first, int64_t end) {
    const struct job job = *(const struct job *)shared;
    const int64_t C = job.C;
    for (int64_t row = first; row < end; row++) {
        const float *x = job.x + row * C;
        float *y = job.y + row * C;
        const struct normaliser n = normaliser_of(x, C, (float)job.eps);

        int64_t i = 0;
        for (; i + LINE <= C; i += LINE) {
            prefetch(x + i, least(C, 2048) * sizeof(float));
            UNROLL for (int lane = 0; lane < LINE; lane += LANES) {
                const int64_t at = i + lane;
                const vec normal = (load(x + at) - n.guess) * n.scale + n.shift;
                store(y + at, normal * load(job.weight + at) + (job.bias ? load(job.bias + at) : (vec){0}));
            }
        }
        for (; i < C; i++)
            y[i] = ((x[i] - n.guess) * n.scale + n.shift) * job.weight[i] + (job.bias ? job.bias[i] : 0);
    }
}

void layernorm(float *y, const float *x, const loose_float *weight, const loose_float *bias, int64_t R, int64_t C,
               float eps, int threads) {
    run_rows(threads, R, C, normalise_rows, &(struct job){y, x, weight, bias, R, C, eps});
}

void layernorm_step(const struct job *job, struct worker *worker) {
    share_rows(worker, job->R, job->C, normalise_rows, job);
}
