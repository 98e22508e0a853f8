// Adds each row's gradient to its token's and its position's. A token can come twice, so threads share out the
// columns and not the rows: no two then write to one place.
#include "simd.h"
#include "tasks.h"

enum { COLUMNS = 8 * LINE };  // to a task

struct job {
    float *dwords, *dpositions;
    const float *dout;
    const int32_t *tokens;
    int64_t R, T, C;
};

static void scatter_columns(void *shared, int64_t task, int rank) {
    (void)rank;
    const struct job job = *(const struct job *)shared;
    const int64_t end = least(job.C, (task + 1) * COLUMNS);
    for (int64_t row = 0; row < job.R; row++) {
        float *word = job.dwords + job.tokens[row] * job.C, *position = job.dpositions + row % job.T * job.C;
        const float *dout = job.dout + row * job.C;
        for (int64_t i = task * COLUMNS; i < end; i++) word[i] += dout[i], position[i] += dout[i];
    }
}

void embedding_backward(float *dwords, float *dpositions, const float *dout, const int32_t *tokens, int64_t B,
                        int64_t T, int64_t C, int threads) {
    struct job job = {dwords, dpositions, dout, tokens, B * T, T, C};
    run_tasks(threads, ceil_div(C, COLUMNS), scatter_columns, &job);
}
