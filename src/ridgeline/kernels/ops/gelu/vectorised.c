// Rung "vectorised": each step of the formula is a vector loop over the whole array, as separate library
// ops would be. The arithmetic is now cheap, and the three trips through memory are what is left.
#include "activations.h"
#include "tasks.h"

enum step { ERF_EXPONENT, TANH_EXPONENT, POWER, ERF_FINISH, TANH_FINISH };

struct job {
    float *y;
    const float *x;
    enum step step;
};

INLINE vec apply(enum step step, vec x, vec y) {
    switch (step) {
    case ERF_EXPONENT: return erf_exponent(x);
    case TANH_EXPONENT: return tanh_exponent(x);
    case POWER: return power_of_two(y);
    case ERF_FINISH: return erf_finish(x, y);
    default: return tanh_finish(x, y);
    }
}

static void sweep(const void *shared, int64_t i, int64_t end) {
    const struct job job = *(const struct job *)shared;
    for (; i + LANES <= end; i += LANES) store(job.y + i, apply(job.step, load(job.x + i), load(job.y + i)));
    const int64_t left = end - i;
    store_part(job.y + i, apply(job.step, load_part(job.x + i, left, 0), load_part(job.y + i, left, 0)), left);
}

static void three_sweeps(float *y, const float *x, int64_t count, int threads, enum step first, enum step last) {
    run_rows(threads, count, 1, sweep, &(struct job){y, x, first});
    run_rows(threads, count, 1, sweep, &(struct job){y, x, POWER});
    run_rows(threads, count, 1, sweep, &(struct job){y, x, last});
}

void gelu(float *y, const float *x, int64_t R, int64_t C, int threads) {
    three_sweeps(y, x, R * C, threads, ERF_EXPONENT, ERF_FINISH);
}

void gelu_tanh(float *y, const float *x, int64_t R, int64_t C, int threads) {
    three_sweeps(y, x, R * C, threads, TANH_EXPONENT, TANH_FINISH);
}
