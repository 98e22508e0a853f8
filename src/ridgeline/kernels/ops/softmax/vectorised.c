// Rung "vectorised": a polynomial exp on whole vectors, computed once and kept, with rows shared among threads.
// That is fast enough for memory to matter, so the next row is fetched while this one's exponentials are computed.
#include "softmax_row.h"
#include "steps.h"

struct job {
    float *y;
    const float *x;
    int64_t R, C;
};

static void softmax_rows(const void *shared, int64_t first, int64_t end) {
    const struct job job = *(const struct job *)shared;
    for (int64_t row = first; row < end; row++) {
        const float *x = job.x + row * job.C;
        float *y = job.y + row * job.C;
        const float scale = 1 / exponentials(y, x, job.C, row_peak(x, job.C), job.C);
        for (int64_t i = 0; i < job.C; i++) y[i] *= scale;
    }
}

void softmax(float *y, const float *x, int64_t R, int64_t C, int threads) {
    run_rows(threads, R, C, softmax_rows, &(struct job){y, x, R, C});
}

void softmax_step(const struct job *job, struct worker *worker) {
    share_rows(worker, job->R, job->C, softmax_rows, job);
}
