// Rotary position embedding of x [B, T, H, D]: a head's two halves are the two coordinates of D / 2 points, and
// each point turns by an angle of its own. The tables have a row for each of T positions, or of B T.
#include "simd.h"
#include "tasks.h"

struct job {
    float *y;
    const float *x, *cosines, *sines;
    int64_t positions, H, D;
};

static void turn_rows(const void *shared, int64_t first, int64_t end) {
    const struct job job = *(const struct job *)shared;
    const int64_t D = job.D, half = D / 2;
    for (int64_t row = first; row < end; row++) {
        const float *c = job.cosines + row % job.positions * D, *s = job.sines + row % job.positions * D;
        for (int64_t head = row * job.H; head < (row + 1) * job.H; head++) {
            const float *x = job.x + head * D;
            float *restrict y = job.y + head * D;
            for (int64_t i = 0; i < half; i++) y[i] = x[i] * c[i] - x[i + half] * s[i];
            for (int64_t i = half; i < D; i++) y[i] = x[i] * c[i] + x[i - half] * s[i];
        }
    }
}

void rotary(float *y, const float *x, const float *cosines, const float *sines, int64_t rows, int64_t positions,
            int64_t H, int64_t D, int threads) {
    run_rows(threads, rows, H * D, turn_rows, &(struct job){y, x, cosines, sines, positions, H, D});
}
