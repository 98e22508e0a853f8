// The sum of squares that gradient clipping needs. Short runs are summed in float, and the runs in double:
// a hundred million terms would drown in one float.
#include "simd.h"
#include "tasks.h"

enum { CHAINS = 4, RUN = 4096 };

struct job {
    const float *x;
    int64_t count, each;
    double sums[MAX_PARTS];
};

static void sum_part(void *shared, int64_t part, int rank) {
    (void)rank;
    struct job *job = shared;
    const float *x = job->x;
    const int64_t end = least(job->count, (part + 1) * job->each);
    double sum = 0;
    int64_t i = part * job->each;
    while (i + RUN <= end) {
        vec sums[CHAINS] = {0};
        for (const int64_t stop = i + RUN; i < stop; i += CHAINS * LANES) {
            UNROLL for (int j = 0; j < CHAINS; j++) sums[j] += load(x + i + j * LANES) * load(x + i + j * LANES);
        }
        sum += sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    for (; i < end; i++) sum += (double)x[i] * x[i];
    job->sums[part] = sum;
}

void squared_norm(float *out, const float *x, int64_t count, int threads) {
    struct job job = {.x = x, .count = count, .each = (count / MAX_PARTS / TASK_FLOATS + 1) * TASK_FLOATS};
    run_tasks(threads, ceil_div(count, job.each), sum_part, &job);
    double sum = 0;
    for (int part = 0; part < MAX_PARTS; part++) sum += job.sums[part];
    *out = (float)sum;
}
