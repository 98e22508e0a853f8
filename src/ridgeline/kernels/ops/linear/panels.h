// y = epilogue(x W^T), with W already in panels of NR columns. A panel is a run of groups, of GROUP steps each.
// Each rung defines GROUP, GROUP_BYTES and `widen`, which reads LANES columns of one step as the tile wants them.
//
// With a few rows of x, each weight is used a few times and the time is that of streaming W from memory.
// With many, a block is widened once for all of them.
#include "products.h"

INLINE const char *group_at(const struct product *p, int64_t panel, int64_t k) {
#ifdef INTEGER
    const int64_t steps = ceil_div(p->K, 16) * 8;
#else
    const int64_t steps = p->K;
#endif
    return (const char *)p->w + (panel * steps + k) / GROUP * GROUP_BYTES;
}

static inline const float *panel_of(const struct product *p, int64_t panel, int64_t k, int64_t depth, float *spare) {
    const char *group = group_at(p, panel, k);
#ifdef STORED_AS_FLOATS
    return (void)depth, (void)spare, (const float *)group;
#else
    ROLLED for (float *to = spare; to < spare + depth * NR; to += GROUP * NR, group += GROUP_BYTES) {
        UNROLL for (int j = 0; j < NV; j++) {
            vec steps[GROUP];
            UNROLL for (int step = 0; step < GROUP; step++) steps[step] = widen(group, step, j);
            UNROLL for (int step = 0; step < GROUP; step++) store(to + step * NR + j * LANES, steps[step]);
        }
    }
    return spare;
#endif
}

static inline struct lines stored_at(const struct product *p, int64_t panel, int64_t k, int64_t depth) {
    return run_of(group_at(p, panel, k), depth / GROUP * GROUP_BYTES);
}

// ---- A few rows: the weights are widened in registers, once for each MR rows ----

enum { MAX_STREAMED_ROWS = 2 * MR };

// One row has too few sums to hide a multiply-add's latency, so it takes several panels at once. They lie
// far apart, and each is followed by the next task's: that makes long streams, which keep more misses in flight.
INLINE int streams_for(int64_t rows) { return rows == 1 ? ONE_ROW_STREAMS : rows == 2 && GROUP == 1 ? 2 : 1; }

INLINE void stream_groups(const int count, vec sums[][NV], const int rows, const float *const x[], int64_t k,
                          const char *const w[]) {
    UNROLL for (int g = 0; g < count; g++) {
        UNROLL for (int s = 0; s < streams_for(rows); s++) {
            UNROLL for (int step = 0; step < GROUP; step++) {
                vec row[NV];
                UNROLL for (int j = 0; j < NV; j++) row[j] = widen(w[s] + g * GROUP_BYTES, step, j);
                product_step(sums + s * rows, rows, x, k + g * GROUP + step, row);
            }
        }
    }
}

INLINE void stream(const int rows, const struct product *p, const struct slices *slices, int64_t task,
                   int64_t top, const float *units) {
    enum { GROUPS = (LINE_BYTES + GROUP_BYTES - 1) / GROUP_BYTES };  // at least a cache line's worth
    enum { AHEAD = VECTOR_BYTES == 64 ? 4096 : 1024 };               // bytes: a step is four times as long with AVX-512
    const int streams = streams_for(rows);
    const int64_t panels = ceil_div(p->N, NR), apart = ceil_div(panels, streams);
    const float *x[MR];
    const char *w[MR];
    rows_at(x, p, top, rows);
    UNROLL for (int s = 0; s < streams; s++) w[s] = group_at(p, least(task + s * apart, panels - 1), 0);

    // Two passes share the fetching of the next panel. One fetches just ahead, and past the cache that Python needs.
    const bool is_twice = streams == 1 && p->M > MR;
    const int64_t panel_bytes = slices->steps / GROUP * GROUP_BYTES;
    int64_t next = panel_bytes + (top ? panel_bytes / 2 : 0);
    const char *const start = w[0];

    // Only integers need the depth in slices, each with its own unit.
    for (int64_t k = 0, index = 0; k < slices->steps; index++) {
        const int64_t end = units ? least(k + slices->each, slices->steps) : slices->steps;
        vec sums[MR][NV];
        clear_tile(sums, rows * streams);
        ROLLED for (; k + GROUPS * GROUP <= end; k += GROUPS * GROUP) {
            if (is_twice) {
                UNROLL for (int at = 0; at < GROUPS * GROUP_BYTES / 2; at += LINE_BYTES) prefetch_l2(start, next + at);
                next += GROUPS * GROUP_BYTES / 2;
            } else {
                UNROLL for (int at = 0; at < GROUPS * GROUP_BYTES; at += LINE_BYTES) {
                    UNROLL for (int s = 0; s < streams; s++) prefetch_once(w[s], AHEAD + at);
                }
            }
            stream_groups(GROUPS, sums, rows, x, k, w);
            UNROLL for (int s = 0; s < streams; s++) w[s] += GROUPS * GROUP_BYTES;
        }
        for (; GROUPS > 1 && k < end; k += GROUP) {
            stream_groups(1, sums, rows, x, k, w);
            UNROLL for (int s = 0; s < streams; s++) w[s] += GROUP_BYTES;
        }
        UNROLL for (int s = 0; s < streams; s++) {
            const int64_t left = (task + s * apart) * NR, columns = least(NR, p->N - left);
            if (columns <= 0) continue;
#ifdef INTEGER
            to_floats(sums + s * rows, rows, units + index * MC + top);
#endif
            write_tile(p->y + top * p->y_row + left, p->y_row, sums + s * rows, rows, columns, index > 0);
        }
    }
    for (int64_t left = task * NR; left < p->N; left += apart * NR)
        finish_block(&p->epilogue, p->y,
                     (struct place){top * p->y_row + left, p->y_row, left, rows, least(NR, p->N - left)});
}

// ---- Tasks ----

// Gives the product whose x is these rows alone, as integers if the weights are.
static inline struct product rows_of(const struct product *all, int64_t top, int64_t bottom, float *units) {
    struct product p = *all;
    p.M = bottom - top, p.y += top * p.y_row, p.x += top * p.x_row;
    if (p.epilogue.plus) p.epilogue.plus += top * p.y_row;
    if (p.epilogue.times) p.epilogue.times += top * p.y_row;
#ifdef INTEGER
    const struct slices slices = slices_of(all);
    float *pairs = units + slices.count * MC;
    for (int64_t i = 0; i < p.M; i++)
        for (int64_t index = 0, k = 0; index < slices.count; index++, k += slices.each) {
            const int64_t count = least(2 * slices.each, p.K - 2 * k);
            int16_t *to = (int16_t *)(pairs + i * slices.steps + k);
            units[index * MC + i] = quantise_row(to, p.x + i * p.x_row + 2 * k, count, LARGEST_WEIGHT);
        }
    p.x = pairs, p.x_row = slices.steps;
#else
    (void)units;
#endif
    return p;
}

void linear_step(const struct product *all, struct worker *worker) {
    const struct slices slices = slices_of(all);
    const int64_t panels = ceil_div(all->N, NR), streamed = ceil_div(panels, streams_for(all->M));
    const struct grid grid = all->M <= MAX_STREAMED_ROWS ? (struct grid){1, streamed, streamed} : grid_of(all, worker->size);
    struct product p = *all;
    float *spare = NULL, *units = NULL;
    int64_t band = -1;
    EACH_TASK(task, worker, grid.tasks) {
        if (task / grid.across != band) {
#ifdef INTEGER
            const int64_t more = slices.count * MC + least(all->M, MC) * slices.steps;
            if (!(spare = scratch(spare_floats(all) + more, &worker->crew->status))) continue;
            units = spare + spare_floats(all);
#elif !defined(STORED_AS_FLOATS)
            if (all->M > MAX_STREAMED_ROWS && !(spare = scratch(spare_floats(all), &worker->crew->status))) continue;
#endif
            band = task / grid.across;
            p = rows_of(all, top_of(all->M, band, grid.down), top_of(all->M, band + 1, grid.down), units);
        }
        const int64_t part = task % grid.across;
        if (all->M > MAX_STREAMED_ROWS)
            multiply_block(&p, 0, p.M, panels * part / grid.across, panels * (part + 1) / grid.across, spare, units);
        else
            for (int64_t top = 0, rows; top < p.M; top += rows)
                FOR_HEIGHT(rows = next_rows(p.M - top), stream, &p, &slices, part, top, units);
    }
}

int64_t panel_columns(void) { return NR; }

int linear(float *y, const float *x, const void *w, const float *scales, const loose_float *bias, int64_t M, int64_t K,
           int64_t N, int threads) {
    struct product p = product_of(y, x, w, M, K, N);
    p.epilogue.scales = scales, p.epilogue.bias = bias;
    return run_step(threads_for(&p, threads), (step_body *)linear_step, &p);
}
