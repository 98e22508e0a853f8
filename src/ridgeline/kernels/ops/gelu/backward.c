// GELU's backward pass. GELU is x F(x), where F is the normal CDF or its tanh fit, so its slope is F + x F'.
#include "activations.h"
#include "tasks.h"

struct job {
    float *dx;
    const float *dy, *x;
};

INLINE vec erf_slope(vec x) {
    const vec tail = power_of_two(erf_exponent(x)), density = 0.39894228f * power_of_two(x * x * (-LOG2_E / 2));
    return choose(x > 0, 1 - tail, tail) + x * density;
}

// F = 1 / (1 + e^(-2u)), so F' = F (1 - F) 2u'.
INLINE vec tanh_slope(vec x) {
    const vec f = 1 / (1 + power_of_two(tanh_exponent(x)));
    return f + x * f * (1 - f) * (x * x * (6 * 0.79788456f * 0.044715f) + 2 * 0.79788456f);
}

INLINE void sweep(const bool tanh_form, const struct job job, int64_t i, int64_t end) {
    for (; i < end; i += LANES) {
        // Beyond 8 the slope is 0 or 1 to 1e-13. Much further out, it would be denormal and then infinity times 0.
        const vec x = smaller(splat(8), larger(splat(-8), load_up_to(job.x + i, end - i)));
        const vec slope = tanh_form ? tanh_slope(x) : erf_slope(x);
        store_up_to(job.dx + i, slope * load_up_to(job.dy + i, end - i), end - i);
    }
}

static void erf_sweep(const void *job, int64_t i, int64_t end) { sweep(false, *(const struct job *)job, i, end); }
static void tanh_sweep(const void *job, int64_t i, int64_t end) { sweep(true, *(const struct job *)job, i, end); }

// dx may be dy.
void gelu_backward(float *dx, const float *dy, const float *x, int64_t count, int approximate, int threads) {
    run_rows(threads, count, 1, approximate ? tanh_sweep : erf_sweep, &(struct job){dx, dy, x});
}
