// Panels from a weight of any float type, where torch keeps it. A checkpoint's file may leave it at any byte.
// Weight (n, k) is at n * w_out + k * w_in, and one of those strides is 1.
#pragma once

#include "products.h"
#include "transpose.h"

#ifdef WINDOWS  // w_in only says in which order a filter's taps and channels come
INLINE bool depth_is_dense(const struct product *p) { return (void)p, true; }
#else
INLINE bool depth_is_dense(const struct product *p) { return p->w_in == 1; }
#endif

INLINE void gather_panel(const int64_t type, const struct product *p, int64_t left, int64_t k, int64_t depth,
                         float *to) {
    const int64_t columns = least(NR, p->N - left);
    if (columns < NR) memset(to, 0, depth * NR * sizeof(float));
    if (!depth_is_dense(p)) {
        for (int64_t step = 0; step < depth; step++) {
            const void *from = element(p->w, type, (k + step) * p->w_in + left);
            if (columns == NR) widen_floats(type, to + step * NR, from, NR);
            else widen_floats(type, to + step * NR, from, columns);
        }
    } else if (type == FLOAT32) {
        transpose(to, NR, element(p->w, type, left * p->w_out + k), p->w_out, columns, depth);
    } else {
        enum { RUN = 128 };
        float wide[LANES * RUN];
        for (int64_t j = 0; j < columns; j += LANES)
            for (int64_t step = 0; step < depth; step += RUN) {
                const int64_t rows = least(LANES, columns - j), count = least(RUN, depth - step);
                for (int64_t i = 0; i < rows; i++)
                    widen_floats(type, wide + i * RUN, element(p->w, type, (left + j + i) * p->w_out + k + step),
                        count);
                transpose(to + step * NR + j, NR, wide, RUN, rows, count);
            }
    }
}

static inline const float *panel_of(const struct product *p, int64_t panel, int64_t k, int64_t depth, float *spare) {
    FOR_FLOAT_TYPE(p->type, gather_panel, p, panel * NR, k, depth, spare);
    return spare;
}

static inline struct lines stored_at(const struct product *p, int64_t panel, int64_t k, int64_t depth) {
    const int64_t bytes = bytes_of(p->type);
    if (!depth_is_dense(p)) {  // a line of each row. Wider panels get only their first
        const void *last = element(p->w, p->type, k * p->w_in + least(p->N, (panel + 1) * NR) - 1);
        return (struct lines){last, p->w_in * bytes, NR * p->w_in * bytes, depth};
    }
    const void *base = element(p->w, p->type, panel * NR * p->w_out + k);
    if (depth == p->w_out) return run_of(base, NR * depth * bytes);
    return (struct lines){base, p->w_out * bytes, LINE_BYTES, NR * (ceil_div(depth * bytes, LINE_BYTES) + 1)};
}

static inline void multiply_part(const struct product *p, struct grid grid, int64_t task, struct worker *worker) {
    const int64_t panels = ceil_div(p->N, NR), part = task % grid.across, band = task / grid.across % grid.down;
    const int64_t top = top_of(p->M, band, grid.down), bottom = top_of(p->M, band + 1, grid.down);
    float *spare = scratch(spare_floats(p), &worker->crew->status);
    if (spare && top < bottom)
        multiply_block(p, top, bottom, panels * part / grid.across, panels * (part + 1) / grid.across, spare, NULL);
}
