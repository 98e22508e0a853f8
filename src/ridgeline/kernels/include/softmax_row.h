// The vectorised passes of a softmax over one row.
#pragma once

#include "exp.h"

// Ignores NaN, which shows in the sum instead.
static inline float row_peak(const float *x, int64_t count) {
    vec peaks[4] = {splat(-INFINITY), splat(-INFINITY), splat(-INFINITY), splat(-INFINITY)};  // four chains
    int64_t i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES) {
        UNROLL for (int j = 0; j < 4; j++) peaks[j] = larger(load(x + i + j * LANES), peaks[j]);
    }
    vec peak = larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3]));
    for (; i + LANES <= count; i += LANES) peak = larger(load(x + i), peak);
    if (i < count) peak = larger(load_part(x + i, count - i, -INFINITY), peak);
    return largest_lane(peak);
}

// Sets y = e^(x - peak), and returns its sum. Meanwhile it fetches the floats that lie `ahead` of x.
static inline float exponentials(float *y, const float *x, int64_t count, float peak, int64_t ahead) {
    enum { RUN = 256 * LINE };  // sums start afresh this often, so that a long row's small terms still count
    double sum = 0;
    int64_t i = 0;
    while (i + LINE <= count) {
        vec sums = {0};
        for (const int64_t end = least(i + RUN, count); i + LINE <= end; i += LINE) {
            prefetch_l2(x + i, ahead * sizeof(float));
            UNROLL for (int j = 0; j < LINE; j += LANES) {
                const vec power = power_of_two((load(x + i + j) - peak) * LOG2_E);
                store(y + i + j, power);
                sums += power;
            }
        }
        sum += sum_of_lanes(sums);
    }
    for (; i < count; i += LANES) {
        const int64_t lanes = least(LANES, count - i);
        const vec power = power_of_two((load_part(x + i, lanes, -INFINITY) - peak) * LOG2_E);
        store_part(y + i, power, lanes);
        sum += sum_of_lanes(power);
    }
    return (float)sum;
}
