// x + y. It has no backward kernel: the gradient passes to both unchanged.
#include "simd.h"
#include "tasks.h"

struct job {
    float *out;
    const float *x, *y;
};

static void sweep(const void *shared, int64_t i, int64_t end) {
    const struct job job = *(const struct job *)shared;
    for (; i < end; i += LANES)
        store_up_to(job.out + i, load_up_to(job.x + i, end - i) + load_up_to(job.y + i, end - i), end - i);
}

void residual(float *out, const float *x, const float *y, int64_t count, int threads) {
    run_rows(threads, count, 1, sweep, &(struct job){out, x, y});
}
