// y = epilogue(x W^T) for many rows of x: the loops around the register tile that linear layers and convolutions share.
//
//   block of W   KC x NC   in L2, as panels of NR columns. The next block is fetched meanwhile
//   strip of x   MR x KC   in L1, read where it lies; it passes over the block's panels
//
// A file that includes this defines `panel_of` and `stored_at` for the way in which its weights are kept.
// With INTEGER defined, a step of the depth is a pair of int16. With WINDOWS, a row of x is a window of an image.
#pragma once

#include "elements.h"
#include "epilogue.h"
#include "scratch.h"
#include "steps.h"

struct product {
    float *y;
    const float *x;
    const void *w;
    int64_t M, K, N, y_row, x_row;
    int64_t type, w_out, w_in;  // of a weight in place
    int64_t batches[2], y_batch[2], x_batch[2], w_batch[2], column_batch;
    const int32_t *ends;  // if given, the batches share x and y, and each ends at this row
    float *partial_sums;  // room for them, if threads may share out the depth of an [in, out] weight
    int64_t height, width, x_image, x_down, taps[2], x_tap[2];  // of windows: K is then the channels
    int64_t extent[2], padding[2];  // of the image, for a kernel that pads it by itself
    struct epilogue epilogue;
};

#ifndef KC
#define KC 768
#endif
enum { PANELS = NR > 16 ? 2 : 64 / NR, MC = 256 };  // a block's panels, and a task's rows

// Lines of memory to fetch: line n is at n % NR * across + n / NR * along bytes.
struct lines {
    const void *base;
    int64_t across, along, count;
};

INLINE struct lines run_of(const void *base, int64_t bytes) {
    return (struct lines){base, LINE_BYTES, NR * LINE_BYTES, ceil_div(bytes, LINE_BYTES)};
}

// The floats of `depth` steps from step k on. They are made in `spare`, unless they are stored that way.
static inline const float *panel_of(const struct product *p, int64_t panel, int64_t k, int64_t depth, float *spare);
static inline struct lines stored_at(const struct product *p, int64_t panel, int64_t k, int64_t depth);

INLINE void product_step(vec sums[][NV], const int rows, const float *const x[], int64_t k, const vec w[NV]) {
    UNROLL for (int i = 0; i < rows; i++) {
#ifdef INTEGER
        const vec pair = pair_at(x[i] + k);
        UNROLL for (int j = 0; j < NV; j++) sums[i][j] = add_pairs(sums[i][j], pair, w[j]);
#else
        const vec scalar = splat(x[i][k]);
        UNROLL for (int j = 0; j < NV; j++) sums[i][j] = multiply_add(sums[i][j], scalar, w[j]);
#endif
    }
}

INLINE void to_floats(vec sums[][NV], const int rows, const float *units) {
    EACH_SUM(i, j, rows) sums[i][j] = __builtin_convertvector((ivec)sums[i][j], vec) * units[i];
}

// A strip of x, and the panels that it passes over.
struct strip {
    const float *x[MR], *panels[PANELS], *units;
    int64_t count, depth, taps, columns;
    const int64_t *x_taps;
    struct lines next[PANELS];
    int64_t line, pace;  // the first of them to fetch, and how many each turn
    const struct epilogue *epilogue;
    float *y;
    struct place place;  // of its first tile
    bool add;
};

INLINE void multiply_tile(const int rows, const struct strip *s, int64_t j) {
#ifdef WINDOWS
    const int64_t taps = s->taps;
#else
    const int64_t taps = 1;
#endif
    const struct lines *next = s->next + j;
    const int64_t at = s->place.at + j * NR, y_row = s->place.y_row, column = s->place.column + j * NR;
    const float *x[MR], *plus = s->epilogue && s->epilogue->plus ? s->epilogue->plus : s->y;
    vec sums[MR][NV], row[NV];
    clear_tile(sums, rows);
    UNROLL for (int i = 0; i < rows; i++) x[i] = s->x[i];
    uint64_t line = s->line, turn = 0;
    const float *w = s->panels[j];
    ROLLED for (int64_t tap = 0; tap < taps; tap++) {
        int64_t k = s->x_taps[tap];
        const int64_t end = k + s->depth;
        ROLLED for (; k + TURN <= end; k += TURN, turn++) {
            // A little at a time, or the misses would stall the core: the tile's own rows, and the weights.
            if (turn < (uint64_t)rows) {
                UNROLL for (int n = NR - 1; n >= 0; n -= LINE) {
                    prefetch(s->y, (at + turn * y_row + n) * sizeof(float));
                    prefetch(plus, (at + turn * y_row + n) * sizeof(float));
                }
            }
            ROLLED for (const uint64_t stop = least(line + s->pace, next->count); line < stop; line++)
                prefetch_l2(next->base, line % NR * next->across + line / NR * next->along);
            UNROLL for (int step = 0; step < TURN; step++, w += NR) {
                load_row(row, w);
                product_step(sums, rows, x, k + step, row);
            }
        }
        ROLLED for (; k < end; k++, w += NR) {
            load_row(row, w);
            product_step(sums, rows, x, k, row);
        }
    }
#ifdef INTEGER
    to_floats(sums, rows, s->units);
#endif
    finish_tile(sums, rows, s->epilogue, s->y, (struct place){at, y_row, column, rows,
        least(NR, s->columns - column)}, s->add);
}

INLINE void along_strip(const int rows, const struct strip *s) {
    ROLLED for (int64_t j = 0; j < s->count; j++) {
        __asm__ volatile("" : "+r"(s));  // or gcc works out every address before the loop, and spills them all
        multiply_tile(rows, s, j);
    }
}

static __attribute__((noinline)) void multiply_strip(const struct strip *s) {
    FOR_HEIGHT(s->place.rows, along_strip, s);
}

// ---- Blocks ----

// The depth goes in slices. A slice of windows is some channels at every tap, since torch keeps a channel's taps
// together. If it keeps the channels together instead, a slice is some channels at one tap.
struct slices {
    int64_t steps, each, across, count, taps;
};

static inline struct slices slices_of(const struct product *p) {
#ifdef INTEGER
    const int64_t steps = ceil_div(p->K, 16) * 8, all_taps = 1;
#elif defined(WINDOWS)
    const int64_t steps = p->K, all_taps = p->taps[0] * p->taps[1];
#else
    const int64_t steps = p->K, all_taps = 1;
#endif
    const int64_t taps = all_taps > 1 && p->w_in == 1 ? 1 : all_taps, limit = most(1, KC / taps);
    const int64_t unit = limit < TURN ? 1 : TURN, each = least(steps, even_part(steps, limit / unit * unit, unit));
    return (struct slices){steps, each, ceil_div(steps, each), ceil_div(steps, each) * (all_taps / taps), taps};
}

struct slice {
    int64_t k, depth, tap, first, count;  // the last two are in the weight's own order
};

INLINE struct slice slice_at(struct slices s, int64_t index) {
    const int64_t k = index % s.across * s.each, depth = least(s.each, s.steps - k), tap = index / s.across;
    return (struct slice){k, depth, tap, tap * s.steps + k * s.taps, depth * s.taps};
}

INLINE void rows_at(const float *x[], const struct product *p, int64_t first, int64_t count) {
#ifdef WINDOWS
    int64_t image = first / p->width / p->height, i = first / p->width % p->height, j = first % p->width;
    for (int64_t row = 0; row < count; row++) {
        x[row] = p->x + image * p->x_image + i * p->x_down + j * p->x_row;
        if (++j == p->width && (j = 0, ++i == p->height)) i = 0, image++;
    }
#else
    for (int64_t row = 0; row < count; row++) x[row] = p->x + (first + row) * p->x_row;
#endif
}

INLINE int64_t spare_floats(const struct product *p) {
    const struct slices s = slices_of(p);
    return (PANELS * s.each + TURN) * s.taps * NR;
}

// A slice's panel, in the order in which the tile goes through it. `spare` has room for TURN more channels at its end.
INLINE const float *tap_by_tap(const struct product *p, int64_t panel, struct slice s, int64_t taps, float *spare) {
    if (taps == 1) return panel_of(p, panel, s.first, s.count, spare);
    for (int64_t first = 0; first < s.depth; first += TURN) {
        const int64_t channels = least(TURN, s.depth - first);
        const float *from = panel_of(p, panel, s.first + first * taps, channels * taps, spare + s.count * NR);
        for (int64_t c = first; c < first + channels; c++)
            for (int64_t tap = 0; tap < taps; tap++, from += NR)
                memcpy(spare + (tap * s.depth + c) * NR, from, NR * sizeof(float));
    }
    return spare;
}

// Rows top to bottom, by up to PANELS panels. `units` has a run of MC for each slice, if x holds integers.
static inline void multiply_block(const struct product *p, int64_t top, int64_t bottom, int64_t left, int64_t right,
                                  float *spare, const float *units) {
    const struct slices slices = slices_of(p);
    const int64_t strips = ceil_div(bottom - top, MR), all_panels = ceil_div(p->N, NR);
    int64_t x_taps[slices.taps];
    for (int64_t index = 0; index < slices.count; index++) {
        const bool last = index + 1 == slices.count;
        const struct slice s = slice_at(slices, index), then = slice_at(slices, last ? 0 : index + 1);
        for (int64_t tap = 0; tap < slices.taps; tap++) {
            x_taps[tap] = s.k;
#ifdef WINDOWS
            x_taps[tap] += (s.tap + tap) / p->taps[1] * p->x_tap[0] + (s.tap + tap) % p->taps[1] * p->x_tap[1];
#endif
        }
        struct strip strip = {
            .count = right - left, .depth = s.depth, .taps = slices.taps, .columns = p->N,
            .x_taps = x_taps, .epilogue = last ? &p->epilogue : NULL, .y = p->y, .add = index > 0,
            .place = {.y_row = p->y_row, .column = left * NR},
        };
        for (int64_t j = 0; j < strip.count; j++) {
            strip.panels[j] = tap_by_tap(p, left + j, s, slices.taps, spare ? spare + j * NR * s.count : NULL);
            const int64_t coming = last ? right + j : left + j;
            if (coming < all_panels) strip.next[j] = stored_at(p, coming, then.first, then.count);
        }
        const int64_t turns = most(1, s.depth / TURN * slices.taps);
        strip.pace = ceil_div(strip.next[0].count, strips * turns);
        for (int64_t i = top; i < bottom; i += strip.place.rows, strip.line += strip.pace * turns) {
            strip.place.rows = next_rows(bottom - i), strip.place.at = i * p->y_row + left * NR;
            rows_at(strip.x, p, i, strip.place.rows);
            if (units) strip.units = units + index * MC + i - top;
            multiply_strip(&strip);
        }
    }
}

// ---- Tasks ----

// They are numbered across the columns, then down the rows, then from batch to batch.
struct grid {
    int64_t down, across, tasks;
};

static inline struct grid grid_of(const struct product *p, int threads) {
    const int64_t batches = p->batches[0] * p->batches[1], panels = ceil_div(p->N, NR);
    const int64_t wide = p->M < 6 * MR ? PANELS / 2 : PANELS;  // few rows leave little time to fetch the next block
    int64_t down = p->ends ? 1 : ceil_div(p->M, MC), across = ceil_div(panels, wide);
    // Too few, or a count that the threads can't share evenly: cut the longer side further.
    while (threads > 1 && batches * down * across < 8 * threads &&
           (batches * down * across % threads || batches * down * across < 2 * threads)) {
        if (!p->ends && p->M / down >= most(8 * MR, p->N / across)) down++;
        else if (across < panels) across++;
        else break;
    }
    return (struct grid){down, across, batches * down * across};
}

// Cuts at whole strips.
INLINE int64_t top_of(int64_t M, int64_t part, int64_t parts) {
    const int64_t top = ceil_div(M, MR) * part / parts * MR;
    return M / parts + 2 * MR > MC ? M * part / parts : least(M, top);
}

static inline struct product one_of(const struct product *all, int64_t batch) {
    struct product p = *all;
    const int64_t outer = batch / p.batches[1], inner = batch % p.batches[1];
    int64_t y_at = outer * p.y_batch[0] + inner * p.y_batch[1], x_at = outer * p.x_batch[0] + inner * p.x_batch[1];
    if (p.ends) {
        const int64_t top = batch ? least(most(p.ends[batch - 1], 0), p.M) : 0;
        y_at = top * p.y_row, x_at = top * p.x_row, p.M = most(0, least(p.ends[batch], p.M) - top);
    }
    p.y += y_at, p.x += x_at, p.w = element(p.w, p.type, outer * p.w_batch[0] + inner * p.w_batch[1]);
    if (p.epilogue.plus) p.epilogue.plus += y_at;
    if (p.epilogue.times) p.epilogue.times += y_at;
    if (p.epilogue.scales) p.epilogue.scales += inner * p.column_batch;
    if (p.epilogue.bias) p.epilogue.bias += inner * p.column_batch;
    return p;
}

// One matrix, as the public kernels take it.
static inline struct product product_of(float *y, const float *x, const void *w, int64_t M, int64_t K, int64_t N) {
    return (struct product){.y = y, .x = x, .w = w, .M = M, .K = K, .N = N, .y_row = N, .x_row = K, .batches = {1, 1}};
}

INLINE int threads_for(const struct product *p, int threads) {
    return (double)most(p->M, 8) * p->N * p->K < TASK_PRODUCTS ? 1 : threads;
}
