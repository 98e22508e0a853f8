// A row's mean and variance in one pass. E[x^2] - E[x]^2 cancels badly if the mean is large, so the sums are
// taken about a guess at the mean.
#include "simd.h"

struct moments {
    float offset, variance;  // the mean is the guess plus the offset
};

static inline struct moments moments_about(float guess, const float *x, int64_t C) {
    enum { CHAINS = 4, STRIDE = CHAINS * LANES, RUN = 128 * STRIDE };  // a long row is summed in runs
    double sum = 0, squares = 0;
    int64_t i = 0;
    while (i + LANES <= C) {
        const int64_t end = least(i + RUN, C);
        vec d[CHAINS] = {0}, dd[CHAINS] = {0};
        for (; i + STRIDE <= end; i += STRIDE) {
            UNROLL for (int j = 0; j < CHAINS; j++) {
                const vec deviation = load(x + i + j * LANES) - guess;
                d[j] += deviation, dd[j] += deviation * deviation;
            }
        }
        for (; i + LANES <= end; i += LANES) {
            const vec deviation = load(x + i) - guess;
            d[0] += deviation, dd[0] += deviation * deviation;
        }
        sum += sum_of_lanes((d[0] + d[1]) + (d[2] + d[3]));
        squares += sum_of_lanes((dd[0] + dd[1]) + (dd[2] + dd[3]));
    }
    for (; i < C; i++) sum += x[i] - guess, squares += (double)(x[i] - guess) * (x[i] - guess);
    const double each = 1.0 / C, offset = sum * each;
    return (struct moments){(float)offset, (float)(squares * each - offset * offset)};
}

// The normalised row is (x - guess) * scale + shift.
struct normaliser {
    float guess, scale, shift;
};

static inline struct normaliser normaliser_of(const float *x, int64_t C, float eps) {
    float guess = 0;
    struct moments m = moments_about(guess, x, C);
    // Zero is nearly always within a standard deviation of the mean. If not, try again, about the mean just found.
    if (!(m.offset * m.offset <= m.variance)) m = moments_about(guess = m.offset, x, C);
    const float scale = 1 / sqrtf((m.variance < 0 ? 0 : m.variance) + eps);
    return (struct normaliser){guess, scale, -m.offset * scale};
}
