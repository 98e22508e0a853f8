// What follows a product while its result is still in registers or in L1:
//
//   y = activation(clamp(sum * scale + bias + plus)) * times
//
// Scales and biases go by column, and hold a batch norm too. `plus` and `times` are laid out as y is. Any may be NULL.
#pragma once

#include "activations.h"
#include "tile.h"

enum activation { IDENTITY, CLAMP, GELU, GELU_TANH, SILU };

struct epilogue {
    const loose_float *scales, *bias;
    const float *plus, *times;
    int64_t activation;
    double low, high;
};

// Where a block of the output lies. `at` counts from y's start, and so from that of `plus` and `times`.
struct place {
    int64_t at, y_row, column, rows, columns;
};

INLINE vec clamped(vec x, vec low, vec high) { return smaller(high, larger(low, x)); }  // NaN stays

// A vector's steps are one long chain. Taking a few through each step together keeps the core's pipes full.
INLINE void activate(const int activation, const int count, vec x[]) {
    vec power[MR];
    if (activation == IDENTITY) return;
    UNROLL for (int i = 0; i < count; i++)
        power[i] =
            activation == GELU ? erf_exponent(x[i]) : activation == SILU ? silu_exponent(x[i]) : tanh_exponent(x[i]);
    UNROLL for (int i = 0; i < count; i++) power[i] = power_of_two(power[i]);
    UNROLL for (int i = 0; i < count; i++)
        x[i] = activation == GELU ? erf_finish(x[i], power[i]) : tanh_finish(x[i], power[i]);
}

INLINE void activate_rows(const int activation, const float *times, float *y, struct place p) {
    enum { ROWS = 4 / NV };
    int64_t i = 0, at = p.at;
    vec x[4];
    const int64_t whole_rows = p.columns == NR ? p.rows : 0;
    ROLLED for (; i + ROWS <= whole_rows; i += ROWS, at += ROWS * p.y_row) {
        UNROLL for (int n = 0; n < 4; n++) x[n] = load(y + at + n / NV * p.y_row + n % NV * LANES);
        activate(activation, 4, x);
        if (times) {
            UNROLL for (int n = 0; n < 4; n++) x[n] *= load(times + at + n / NV * p.y_row + n % NV * LANES);
        }
        UNROLL for (int n = 0; n < 4; n++) store(y + at + n / NV * p.y_row + n % NV * LANES, x[n]);
    }
    ROLLED for (; i < p.rows; i++, at += p.y_row) {
        ROLLED for (int64_t j = 0; j < p.columns; j += LANES) {
            x[0] = load_up_to(y + at + j, p.columns - j);
            activate(activation, 1, x);
            store_up_to(y + at + j, times ? x[0] * load_up_to(times + at + j, p.columns - j) : x[0], p.columns - j);
        }
    }
}

static __attribute__((noinline, unused)) void activate_block(const struct epilogue *e, float *y, struct place p) {
    switch (e->activation) {
    case GELU: activate_rows(GELU, e->times, y, p); break;
    case GELU_TANH: activate_rows(GELU_TANH, e->times, y, p); break;
    case SILU: activate_rows(SILU, e->times, y, p); break;
    default: activate_rows(IDENTITY, e->times, y, p); break;
    }
}

// All of it, on sums that have been stored.
static __attribute__((noinline, unused)) void finish_block(const struct epilogue *e, float *y, struct place p) {
    const vec low = splat((float)e->low), high = splat((float)e->high);
    const int64_t rows = e->scales || e->bias || e->plus || e->activation == CLAMP ? p.rows : 0;
    ROLLED for (int64_t i = 0, at = p.at; i < rows; i++, at += p.y_row) {
        ROLLED for (int64_t j = 0, left = p.columns; left > 0; j += LANES, left -= LANES) {
            vec x = load_up_to(y + at + j, left);
            if (e->scales) x *= load_up_to(e->scales + p.column + j, left);
            if (e->bias) x += load_up_to(e->bias + p.column + j, left);
            if (e->plus) x += load_up_to(e->plus + at + j, left);
            store_up_to(y + at + j, e->activation == CLAMP ? clamped(x, low, high) : x, left);
        }
    }
    if (e->activation > CLAMP || e->times) activate_block(e, y, p);
}

#define EACH_SUM(i, j, rows) UNROLL for (int i = 0; i < rows; i++) UNROLL for (int j = 0; j < NV; j++)

// Stores a tile, or adds it to what is there. Without an epilogue, more of the depth is to come.
INLINE void finish_tile(vec sums[][NV], const int rows, const struct epilogue *e, float *y, struct place p, bool add) {
    if (p.columns < NR) {
        write_tile(y + p.at, p.y_row, sums, rows, p.columns, add);
        if (e) finish_block(e, y, p);
        return;
    }
    if (add) EACH_SUM(i, j, rows) sums[i][j] += load(y + p.at + i * p.y_row + j * LANES);
    if (e && e->scales) EACH_SUM(i, j, rows) sums[i][j] *= load(e->scales + p.column + j * LANES);
    if (e && e->bias) EACH_SUM(i, j, rows) sums[i][j] += load(e->bias + p.column + j * LANES);
    if (e && e->plus) EACH_SUM(i, j, rows) sums[i][j] += load(e->plus + p.at + i * p.y_row + j * LANES);
    if (e && e->activation == CLAMP) {
        const vec low = splat((float)e->low), high = splat((float)e->high);
        EACH_SUM(i, j, rows) sums[i][j] = clamped(sums[i][j], low, high);
    }
    UNROLL for (int i = 0; i < rows; i++) store_row(y + p.at + i * p.y_row, sums[i]);
    if (e && (e->activation > CLAMP || e->times)) activate_block(e, y, p);
}
