// Layernorm's backward pass. With n the normalised row, s = 1 / sqrt(variance + eps) and g = dy weight:
//
//   dbias += dy        dweight += dy n        dx = s (g - mean(g) - n mean(g n))
//
// The row is in L1 anyway, so its mean and variance are worked out again and the forward pass stores nothing.
#include "moments.h"
#include "scratch.h"
#include "tasks.h"

struct job {
    float *dx, *parts;  // each part of the rows sums its own dweight and dbias: [parts, 2, padded]
    const float *dy, *x, *weight, *skip;
    int64_t R, C, padded, part_rows;
    float eps;
};

static void backward_row(const struct job job, int64_t row, float *dweight, float *dbias) {
    const int64_t C = job.C;
    const float *x = job.x + row * C, *dy = job.dy + row * C;
    const struct normaliser stats = normaliser_of(x, C, job.eps);

    vec sum_g = {0}, sum_gn = {0};
    for (int64_t i = 0; i < C; i += LANES) {
        const vec n = (load_up_to(x + i, C - i) - stats.guess) * stats.scale + stats.shift;
        const vec d = load_up_to(dy + i, C - i), g = d * load_up_to(job.weight + i, C - i);
        sum_g += g, sum_gn += g * n;
        store(dweight + i, load(dweight + i) + d * n);
        store(dbias + i, load(dbias + i) + d);
    }
    const float mean_g = sum_of_lanes(sum_g) / C, mean_gn = sum_of_lanes(sum_gn) / C;

    for (int64_t i = 0; i < C; i += LANES) {
        const vec n = (load_up_to(x + i, C - i) - stats.guess) * stats.scale + stats.shift;
        const vec g = load_up_to(dy + i, C - i) * load_up_to(job.weight + i, C - i);
        vec dx = stats.scale * (g - mean_g - n * mean_gn);
        if (job.skip) dx += load_up_to(job.skip + row * C + i, C - i);
        store_up_to(job.dx + row * C + i, dx, C - i);
        prefetch(x + i, C * sizeof(float));
    }
}

static void backward_part(void *shared, int64_t part, int rank) {
    (void)rank;
    const struct job job = *(const struct job *)shared;
    float *sums = memset(job.parts + part * 2 * job.padded, 0, 2 * job.padded * sizeof(float));
    for (int64_t row = part * job.part_rows; row < least(job.R, (part + 1) * job.part_rows); row++)
        backward_row(job, row, sums, sums + job.padded);
}

// `skip`, unless NULL, is added to dx: the gradient that came round the layer. It may be dx itself.
int layernorm_backward(float *dx, float *dweight, float *dbias, const float *dy, const float *x, const float *weight,
                       const float *skip, int64_t R, int64_t C, float eps, int threads) {
    const int64_t part_rows = most(ceil_div(R, MAX_PARTS), ceil_div(TASK_FLOATS, C)), parts = ceil_div(R, part_rows);
    const int64_t padded = ceil_div(C, LINE) * LINE;
    int status = 0;
    float *sums = scratch(parts * 2 * padded, &status);
    if (!sums) return status;
    struct job job = {dx, sums, dy, x, weight, skip, R, C, padded, part_rows, eps};
    run_tasks(threads, parts, backward_part, &job);
    for (int64_t part = 0; part < parts; part++, sums += 2 * padded)
        for (int64_t i = 0; i < C; i++) dweight[i] += sums[i], dbias[i] += sums[padded + i];
    return 0;
}
