// Rung "streaming": one pass. A window's rows are read side by side, whole vectors at a time, and reduced
// downwards first: that needs no shuffle, and leaves only one row to reduce across.
#include "simd.h"
#include "tasks.h"

struct job {
    float *y;
    const float *x;
    int64_t H, W, S;
};

#define EVEN_LANES(lane) (2 * (lane))
#define ODD_LANES(lane) (2 * (lane) + 1)

// NaN wins, as in torch: all ones is a NaN too.
INLINE vec maximum(vec a, vec b) { return (vec)((ivec)larger(a, b) | (a != a)); }
INLINE float scalar_maximum(float a, float b) { return a > b || a != a ? a : b; }

INLINE vec down(const float *x, int64_t W, const int64_t S) {
    vec best = load(x);
    for (int64_t i = 1; i < S; i++) best = maximum(best, load(x + i * W));
    return best;
}

INLINE vec pairs(vec a, vec b) { return maximum(SHUFFLE(a, b, EVEN_LANES), SHUFFLE(a, b, ODD_LANES)); }

// LANES windows, which S vectors span.
INLINE vec windows(const float *x, int64_t W, const int64_t S) {
    if (S == 2) return pairs(down(x, W, 2), down(x + LANES, W, 2));
    if (S == 4) {
        const vec left = pairs(down(x, W, 4), down(x + LANES, W, 4));
        return pairs(left, pairs(down(x + 2 * LANES, W, 4), down(x + 3 * LANES, W, 4)));
    }
    float columns[S * LANES];
    for (int64_t j = 0; j < S * LANES; j += LANES) store(columns + j, down(x + j, W, S));
    vec best = splat(-INFINITY);
    for (int64_t j = 0; j < S; j++) {
#define IN_WINDOW(lane) columns[(lane) * S + j]
        best = maximum(best, (vec){EACH_LANE(IN_WINDOW)});
    }
    return best;
}

INLINE void pool_row(float *y, const float *x, int64_t W, const int64_t S) {
    const int64_t count = W / S;
    if (count >= LANES && S <= 64) {
        for (int64_t j = 0; j < count; j += LANES) {
            const int64_t at = least(j, count - LANES);  // the last vector overlaps the one before
            store(y + at, windows(x + at * S, W, S));
        }
        return;
    }
    for (int64_t j = 0; j < count; j++) {
        float best = -INFINITY;
        for (int64_t i = 0; i < S; i++)
            for (int64_t k = 0; k < S; k++) best = scalar_maximum(best, x[i * W + j * S + k]);
        y[j] = best;
    }
}

static void pool_rows(const void *shared, int64_t first, int64_t end) {
    const struct job job = *(const struct job *)shared;
    const int64_t rows = job.H / job.S;
    for (int64_t row = first; row < end; row++) {
        const float *x = job.x + (row / rows * job.H + row % rows * job.S) * job.W;
        float *y = job.y + row * (job.W / job.S);
        if (job.S == 2) pool_row(y, x, job.W, 2);  // as a constant, the size unrolls the loops
        else if (job.S == 3) pool_row(y, x, job.W, 3);
        else pool_row(y, x, job.W, job.S);
    }
}

void maxpool(float *y, const float *x, int64_t planes, int64_t H, int64_t W, int64_t S, int threads) {
    run_rows(threads, planes * (H / S), S * W, pool_rows, &(struct job){y, x, H, W, S});
}
