// Rung "vectorised": the same three passes, with a partial sum in each lane, and rows shared among threads.
#include "simd.h"
#include "tasks.h"

struct job {
    float *y;
    const float *x, *weight, *bias;
    int64_t C;
};

static void normalise_rows(const void *shared, int64_t first, int64_t end) {
    const struct job job = *(const struct job *)shared;
    const int64_t C = job.C, whole = C / LANES * LANES;
    for (int64_t row = first; row < end; row++) {
        const float *x = job.x + row * C;
        vec sums = load_part(x + whole, C - whole, 0);
        for (int64_t i = 0; i < whole; i += LANES) sums += load(x + i);
        const float mean = sum_of_lanes(sums) / C;

        const vec tail = load_part(x + whole, C - whole, mean) - mean;
        vec squares = tail * tail;
        for (int64_t i = 0; i < whole; i += LANES) squares += (load(x + i) - mean) * (load(x + i) - mean);
        const float scale = 1 / sqrtf(sum_of_lanes(squares) / C + 1e-5f);

        for (int64_t i = 0; i < C; i++) job.y[row * C + i] = (x[i] - mean) * scale * job.weight[i] + job.bias[i];
    }
}

void layernorm(float *y, const float *x, const float *weight, const float *bias, int64_t R, int64_t C, int threads) {
    run_rows(threads, R, C, normalise_rows, &(struct job){y, x, weight, bias, C});
}
