// Rung "streaming": one pass, shared among threads. An ordinary store first reads its cache line from memory,
// only to overwrite it. An output too large for any cache goes straight out instead, which saves that read.
#include "simd.h"
#include "tasks.h"

struct job {
    float *out;
    const float *x, *y;
    bool past_cache;
};

INLINE float one(const struct job job, int64_t i) { return job.x[i] + job.y[i] < 0 ? 0 : job.x[i] + job.y[i]; }
INLINE vec several(const struct job job, int64_t i) { return larger((vec){0}, load(job.x + i) + load(job.y + i)); }

static void sweep(const void *shared, int64_t i, int64_t end) {
    const struct job job = *(const struct job *)shared;
    if (job.past_cache) {
        for (; i < end && (uintptr_t)(job.out + i) % LINE_BYTES; i++) job.out[i] = one(job, i);
        for (; i + LANES <= end; i += LANES) store_past_cache(job.out + i, several(job, i));
        finish_stores();
    }
    for (; i + LANES <= end; i += LANES) store(job.out + i, several(job, i));
    for (; i < end; i++) job.out[i] = one(job, i);
}

void add_relu(float *out, const float *x, const float *y, int64_t count, int threads) {
    run_rows(threads, count, 1, sweep, &(struct job){out, x, y, count >= UNCACHED_FLOATS});
}
