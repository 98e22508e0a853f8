// The ladder's images have a plane for each channel, and the steps want each pixel's channels together. In a model they
// stay that way from layer to layer. Here every call pays for turning them in and out.
#include "transpose.h"

struct planes {
    float *y;
    const float *x;
    int64_t N, pixels_in, pixels_out;
    step_body *step;
    struct product product;
};

static void turn_images(struct worker *worker, float *to, const float *from, int64_t images, int64_t rows,
                        int64_t columns, bool cut_rows) {
    enum { RUN = 64 };  // pixels
    const int64_t parts = ceil_div(cut_rows ? rows : columns, RUN);
    EACH_TASK(task, worker, images * parts) {
        const int64_t at = task / parts * rows * columns, i = task % parts * RUN;
        if (cut_rows) transpose(to + at + i, rows, from + at + i * columns, columns, least(RUN, rows - i), columns);
        else transpose(to + at + i * rows, rows, from + at + i, columns, rows, least(RUN, columns - i));
    }
}

static void on_planes(const void *arguments, struct worker *worker) {
    const struct planes *job = arguments;
    const struct product *p = &job->product;
    turn_images(worker, (float *)p->x, job->x, job->N, p->K, job->pixels_in, false);
    meet(worker);
    job->step(p, worker);
    meet(worker);
    turn_images(worker, job->y, p->y, job->N, job->pixels_out, p->N, true);
}

static int convolve_planes(step_body *step, float *y, const float *x, const float *weight, int64_t N, int64_t C,
                           int64_t H, int64_t W, int64_t F, int64_t S, int threads) {
    const int64_t height = H - S + 1, width = W - S + 1;
    float *turned = malloc(N * (H * W * C + height * width * F) * sizeof(float));
    if (!turned) return NO_MEMORY;
    struct product p = product_of(turned + N * H * W * C, NULL, weight, N * height * width, C, F);
    p.x = turned, p.w_out = C * S * S, p.w_in = S * S, p.height = height, p.width = width, p.taps[0] = p.taps[1] = S;
    p.x_image = H * W * C, p.x_down = p.x_tap[0] = W * C, p.x_tap[1] = C, p.extent[0] = H, p.extent[1] = W;
    const int status = run_step(threads, on_planes, &(struct planes){y, x, N, H * W, height * width, step, p});
    free(turned);
    return status;
}
