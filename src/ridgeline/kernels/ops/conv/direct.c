// Rung "direct": with the channels last, a convolution is a matmul whose rows are windows. The register tile reads six
// windows where they lie, against filters that are laid out in blocks of NR, so no window is ever copied.
#define WINDOWS
#include "in_place.h"
#include "planes.h"

// The image has been padded. Groups are the inner batches.
void direct_step(const struct product *all, struct worker *worker) {
    const struct grid grid = grid_of(all, worker->size);
    EACH_TASK(task, worker, grid.tasks) {
        const struct product p = one_of(all, task / grid.across / grid.down);
        multiply_part(&p, grid, task, worker);
    }
}

int conv(float *y, const float *x, const float *weight, int64_t N, int64_t C, int64_t H, int64_t W, int64_t F,
         int64_t S, int threads) {
    return convolve_planes((step_body *)direct_step, y, x, weight, N, C, H, W, F, S, threads);
}
