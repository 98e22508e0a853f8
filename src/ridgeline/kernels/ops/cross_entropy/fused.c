// Softmax, the loss and its gradient in one visit to each row of logits, which the gradient replaces.
// The loss is log(sum of e^logit) - the target's logit, and its gradient is the softmax, less 1 at the target.
#include "softmax_row.h"
#include "tasks.h"

struct job {
    float *losses, *logits;
    const int32_t *targets;
    int64_t V;
    float scale;
};

static void score_rows(const void *shared, int64_t row, int64_t end) {
    const struct job job = *(const struct job *)shared;
    const int64_t V = job.V;
    const float negligible = exp2f(NEGLIGIBLE_EXPONENT);
    for (; row < end; row++) {
        float *x = job.logits + row * V;
        const int32_t target = job.targets[row];
        if (target < 0) {
            job.losses[row] = 0;
            memset(x, 0, V * sizeof(float));
            continue;
        }
        const float peak = row_peak(x, V), behind = peak - x[target];
        const float total = exponentials(x, x, V, peak, V), share = job.scale / total;
        job.losses[row] = logf(total) + behind;
        for (int64_t i = 0; i < V; i += LANES) {
            const vec power = load_up_to(x + i, V - i);
            store_up_to(x + i, choose(power < negligible, (vec){0}, power) * share, V - i);
        }
        x[target] -= job.scale;
    }
}

// The gradient is that of `scale` times the sum of the losses. A row whose target is negative has neither.
void cross_entropy(float *losses, float *logits, const int32_t *targets, int64_t R, int64_t V, float scale,
                   int threads) {
    run_rows(threads, R, V, score_rows, &(struct job){losses, logits, targets, V, scale});
}
