// Rung "fused": the three steps happen in registers, so each float is read once and written once.
#include "activations.h"
#include "tasks.h"

enum { WAYS = VECTOR_BYTES == 64 ? 8 : 4 };  // AVX-512 has twice the registers

struct job {
    float *y;
    const float *x;
};

// A vector's steps are one long chain. Taking a few through each step together keeps the core's pipes full.
INLINE void activate(const bool tanh_form, const int count, vec x[]) {
    vec power[WAYS];
    UNROLL for (int j = 0; j < count; j++) power[j] = tanh_form ? tanh_exponent(x[j]) : erf_exponent(x[j]);
    UNROLL for (int j = 0; j < count; j++) power[j] = power_of_two(power[j]);
    UNROLL for (int j = 0; j < count; j++) x[j] = tanh_form ? tanh_finish(x[j], power[j]) : erf_finish(x[j], power[j]);
}

INLINE void sweep(const bool tanh_form, const struct job job, int64_t i, int64_t end) {
    vec x[WAYS];
    for (; i + WAYS * LANES <= end; i += WAYS * LANES) {
        UNROLL for (int j = 0; j < WAYS; j++) x[j] = load(job.x + i + j * LANES);
        activate(tanh_form, WAYS, x);
        UNROLL for (int j = 0; j < WAYS; j++) store(job.y + i + j * LANES, x[j]);
    }
    for (; i < end; i += LANES) {
        x[0] = load_part(job.x + i, least(LANES, end - i), 0);
        activate(tanh_form, 1, x);
        store_part(job.y + i, x[0], least(LANES, end - i));
    }
}

static void erf_sweep(const void *job, int64_t i, int64_t end) { sweep(false, *(const struct job *)job, i, end); }
static void tanh_sweep(const void *job, int64_t i, int64_t end) { sweep(true, *(const struct job *)job, i, end); }

void gelu(float *y, const float *x, int64_t count, int approximate, int threads) {
    run_rows(threads, count, 1, approximate ? tanh_sweep : erf_sweep, &(struct job){y, x});
}
