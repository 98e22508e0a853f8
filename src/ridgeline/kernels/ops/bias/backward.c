// A bias is added to every row, so its gradient is the sum of the rows'. Threads share out the columns.
#include "simd.h"
#include "tasks.h"

enum { COLUMNS = 24 * LINE };  // to a task: long enough runs for the prefetchers, and sums that stay in L1

struct job {
    float *dbias;
    const float *dy;
    int64_t R, C;
};

static void sum_columns(void *shared, int64_t task, int rank) {
    (void)rank;
    const struct job job = *(const struct job *)shared;
    const int64_t left = task * COLUMNS, count = least(COLUMNS, job.C - left);
    float sums[COLUMNS] = {0};
    for (int64_t row = 0; row < job.R; row++) {
        const float *dy = job.dy + row * job.C + left;
        for (int64_t i = 0; i < count; i += LANES) {
            prefetch(dy + i, 2 * job.C * sizeof(float));
            store(sums + i, load(sums + i) + load_up_to(dy + i, count - i));
        }
    }
    for (int64_t i = 0; i < count; i++) job.dbias[left + i] += sums[i];
}

void bias_backward(float *dbias, const float *dy, int64_t R, int64_t C, int threads) {
    run_tasks(threads, ceil_div(C, COLUMNS), sum_columns, &(struct job){dbias, dy, R, C});
}
