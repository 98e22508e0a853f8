// AdamW in one pass: 16 bytes read and 12 written for each weight. Clipping only scales the gradient, so it
// happens here too and needs no pass of its own.
#include "simd.h"
#include "tasks.h"

struct job {
    float *weights, *means, *squares;
    const float *gradients;
    float gradient_scale, beta1, beta2, eps, shrink, step_size, unbias;
};

// A moment whose gradient stays 0 decays into denormals, which are slow on some CPUs, and sticks there.
INLINE vec flushed(vec moment) { return choose(magnitude(moment) < 1e-32f, (vec){0}, moment); }

static void sweep(const void *shared, int64_t i, int64_t end) {
    const struct job job = *(const struct job *)shared;
    for (; i < end; i += LANES) {
        const int64_t left = end - i;
        const vec g = load_up_to(job.gradients + i, left) * job.gradient_scale;
        const vec mean = flushed(job.beta1 * load_up_to(job.means + i, left) + (1 - job.beta1) * g);
        const vec square = flushed(job.beta2 * load_up_to(job.squares + i, left) + (1 - job.beta2) * g * g);
        const vec change = job.step_size * mean / (square_root(square) * job.unbias + job.eps);
        store_up_to(job.weights + i, load_up_to(job.weights + i, left) * job.shrink - change, left);
        store_up_to(job.means + i, mean, left);
        store_up_to(job.squares + i, square, left);
    }
}

// `step` counts from 1.
void adamw(float *weights, float *means, float *squares, const float *gradients, int64_t count, float gradient_scale,
           float rate, float beta1, float beta2, float eps, float decay, int64_t step, int threads) {
    // Both moments start at 0, which leaves them short by a factor of 1 - beta^step.
    const struct job job = {
        weights, means, squares, gradients, gradient_scale, beta1, beta2, eps, .shrink = 1 - rate * decay,
        .step_size = (float)(rate / (1 - pow(beta1, step))), .unbias = (float)(1 / sqrt(1 - pow(beta2, step))),
    };
    run_rows(threads, count, 1, sweep, &job);
}
