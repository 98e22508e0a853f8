// y = epilogue(x W^T), on weights of any float type that are read where torch keeps them. It takes batches of
// matrices too, and the experts of a mixture. With a few rows of x the time is that of streaming W from memory, so both
// layouts are read in long runs that are fetched ahead. With many, blocks of W become panels.
#include "in_place.h"

enum { MAX_STREAMED_ROWS = 16, MAX_DEPTH_PARTS = 4, SHALLOWEST = 64 };

// The rows of x go in as few passes as the tile's height allows, all of about one height.
INLINE int pass_rows(int64_t left, int tallest) { return (int)ceil_div(left, ceil_div(left, tallest)); }

// ---- W is [out, in]: dot products, with the lanes along the depth ----

// A tile is DOT_ROWS rows of x by STREAMS rows of W: 12 sums and 4 operands fill AVX2's registers.
// The rows of W lie far apart, and each is followed by the next tile's, which makes long streams.
enum { DOT_ROWS = 4, STREAMS = 3 };

INLINE void dot_step(const int64_t type, vec sums[][STREAMS], const int rows, const float *x, int64_t x_row,
                     const void *w[], int64_t k) {
    vec weights[STREAMS];
    UNROLL for (int s = 0; s < STREAMS; s++) weights[s] = load_as(type, w[s], k);
    UNROLL for (int i = 0; i < rows; i++) {
        const vec values = load(x + i * x_row + k);
        UNROLL for (int s = 0; s < STREAMS; s++) sums[i][s] = multiply_add(sums[i][s], values, weights[s]);
    }
}

// It fetches from `ahead` bytes past each row of W on, `pace` bytes for each line that it reads.
INLINE void dots(const int64_t type, const int rows, const struct product *p, int64_t top, const int64_t output[],
                 int64_t ahead, int64_t pace) {
    const int line = LINE_BYTES / bytes_of(type), chains = rows == 1 && line > LANES ? 2 : 1;
    const int64_t K = p->K;
    const float *x = p->x + top * p->x_row;
    const void *w[STREAMS];
    vec sums[DOT_ROWS][STREAMS];
    UNROLL for (int s = 0; s < STREAMS; s++) {
        w[s] = element(p->w, type, output[s] * p->w_out);
        UNROLL for (int i = 0; i < rows * chains; i++) sums[i][s] = (vec){0};
    }
    int64_t k = 0;
    ROLLED for (; k + line <= K; k += line, ahead += pace) {
        UNROLL for (int s = 0; s < STREAMS; s++) rows == 1 ? prefetch_once(w[s], ahead) : prefetch(w[s], ahead);
        UNROLL for (int n = 0; n < line / LANES; n++)
            dot_step(type, sums + n % chains, rows, x, p->x_row, w, k + n * LANES);
    }
    ROLLED for (; k + LANES <= K; k += LANES) dot_step(type, sums, rows, x, p->x_row, w, k);
    UNROLL for (int s = 0; s < STREAMS; s++) {
        if (chains > 1) sums[0][s] += sums[1][s];
        UNROLL for (int i = 0; i < rows; i++) p->y[(top + i) * p->y_row + output[s]] = sum_of_lanes(sums[i][s]);
    }
}

INLINE void out_by_in(const int64_t type, const struct product *p, int64_t part, int64_t parts) {
    const int64_t apart = ceil_div(p->N, STREAMS), passes = ceil_div(p->M, DOT_ROWS), bytes = bytes_of(type);
    // One pass fetches a little ahead of where it reads, and several share the fetching of the next tile's rows.
    const int64_t pace = ceil_div(LINE_BYTES, passes), first = passes == 1 ? 16 * LINE_BYTES : p->w_out * bytes;
    const int64_t left = apart * part / parts, right = apart * (part + 1) / parts;
    for (int64_t j = left; j < right; j++) {
        int64_t output[STREAMS];  // past the last one, a stream repeats the first stream's
        UNROLL for (int s = 0; s < STREAMS; s++) output[s] = j + s * apart < p->N ? j + s * apart : j;
        for (int64_t i = 0, rows, ahead = first; i < p->M; i += rows, ahead += p->K * bytes / LINE_BYTES * pace) {
            switch (rows = pass_rows(p->M - i, DOT_ROWS)) {
            case 1: dots(type, 1, p, i, output, ahead, pace); break;
            case 2: dots(type, 2, p, i, output, ahead, pace); break;
            case 3: dots(type, 3, p, i, output, ahead, pace); break;
            default: dots(type, DOT_ROWS, p, i, output, ahead, pace); break;
            }
        }
    }
    for (int64_t from = left; from < p->N; from += apart) {
        const int64_t columns = least(right - left, p->N - from);
        ROLLED for (int64_t k = p->K / LANES * LANES; k < p->K; k++) {  // what whole vectors leave over
            ROLLED for (int64_t at = 0; at < p->M * columns; at++) {
                const int64_t i = at / columns, n = from + at % columns;
                p->y[i * p->y_row + n] += p->x[i * p->x_row + k] * float_at(type, p->w, n * p->w_out + k);
            }
        }
        finish_block(&p->epilogue, p->y, (struct place){from, p->y_row, from, p->M, columns});
    }
}

// ---- W is [in, out]: outer products, with the lanes along the outputs ----

// The register tile goes along BAND rows of W, adding to sums that stay in cache. These rows too lie far apart and are
// followed by the next band's.
enum { BAND = VECTOR_BYTES == 64 ? 8 : 4, WIDEST = 4096 };

struct band {
    int64_t top, k, apart, left, right;
};

INLINE void along_band(const int rows, const int64_t type, const struct product *p, struct band b) {
    const int64_t step_size = b.apart * p->w_in, y_row = p->y_row;
    float x[BAND][MR], *y = p->y + b.top * y_row;  // so that one register addresses them all
    UNROLL for (int step = 0; step < BAND; step++) {
        UNROLL for (int i = 0; i < rows; i++) x[step][i] = p->x[(b.top + i) * p->x_row + b.k + step * b.apart];
    }
    const void *w = element(p->w, type, b.k * p->w_in);
    ROLLED for (int64_t j = b.left; j < b.right; j += NR) {
        vec sums[MR][NV], row[NV];
        UNROLL for (int i = 0; i < rows; i++) load_row(sums[i], y + i * y_row + j);
        UNROLL for (int step = 0; step < BAND; step++) {
            UNROLL for (int n = 0; n < NV; n++) row[n] = load_as(type, w, step * step_size + j + n * LANES);
            UNROLL for (int at = 0; at < NR * bytes_of(type); at += LINE_BYTES)
                prefetch(element(w, type, step * step_size + j), 1024 + at);
            outer_product(sums, rows, x[step], 1, row);
        }
        UNROLL for (int i = 0; i < rows; i++) store_row(y + i * y_row + j, sums[i]);
    }
}

INLINE void in_by_out(const int64_t type, const struct product *p, int64_t part, int64_t parts) {
    const int64_t panels = ceil_div(p->N, NR), left = panels * part / parts * NR, apart = p->K / BAND;
    const int64_t right = least(p->N, panels * (part + 1) / parts * NR), whole = right / NR * NR;
    for (int64_t i = 0; i < p->M; i++) memset(p->y + i * p->y_row + left, 0, (right - left) * sizeof(float));
    for (int64_t k = 0; k < apart; k++)
        for (int64_t i = 0, rows; i < p->M; i += rows)
            FOR_HEIGHT(rows = pass_rows(p->M - i, MR), along_band, type, p, (struct band){i, k, apart, left, whole});
    ROLLED for (int64_t k = whole < right ? 0 : apart * BAND; k < p->K; k++) {  // what whole tiles leave over
        ROLLED for (int64_t j = k < apart * BAND ? whole : left; j < right; j++) {
            const float weight = float_at(type, p->w, k * p->w_in + j);
            ROLLED for (int64_t i = 0; i < p->M; i++) p->y[i * p->y_row + j] += p->x[i * p->x_row + k] * weight;
        }
    }
    finish_block(&p->epilogue, p->y, (struct place){left, p->y_row, left, p->M, right - left});
}

static void some_outputs(const struct product *p, int64_t part, int64_t parts) {
    if (p->w_in == 1) FOR_FLOAT_TYPE(p->type, out_by_in, p, part, parts)
    else FOR_FLOAT_TYPE(p->type, in_by_out, p, part, parts)
}

// Cutting the outputs would break the streams, so threads first share out the depth. Then the parts are added up.
static void by_depth(const struct product *all, int64_t parts, struct worker *worker) {
    const int64_t across = least(ceil_div(all->N, NR), most(worker->size / parts, ceil_div(all->N, WIDEST)));
    EACH_TASK(task, worker, parts * across) {
        const int64_t part = task / across, first = all->K * part / parts;
        struct product p = *all;
        p.x += first, p.w = element(p.w, p.type, first * p.w_in), p.K = all->K * (part + 1) / parts - first;
        p.epilogue = (struct epilogue){0};
        if (part) p.y = all->partial_sums + (part - 1) * p.M * p.N, p.y_row = p.N;
        some_outputs(&p, task % across, across);
    }
    meet(worker);
    EACH_TASK(i, worker, all->M) {
        for (int64_t part = 1; part < parts; part++) {
            const float *sums = all->partial_sums + ((part - 1) * all->M + i) * all->N;
            for (int64_t j = 0; j < all->N; j++) all->y[i * all->y_row + j] += sums[j];
        }
        finish_block(&all->epilogue, all->y, (struct place){i * all->y_row, all->y_row, 0, 1, all->N});
    }
}

// ---- Tasks ----

INLINE bool is_streamed(const struct product *p) { return p->M <= MAX_STREAMED_ROWS; }

static struct grid streaming_grid(const struct product *p, int threads) {
    const int64_t batches = p->batches[0] * p->batches[1], share = ceil_div(threads, batches);
    const int64_t across = p->w_in == 1 ? least(ceil_div(p->N, STREAMS * LINE), ceil_div(p->N * p->K, TASK_FLOATS))
                                        : least(ceil_div(p->N, NR), share * ceil_div(p->N, share * WIDEST));
    return (struct grid){1, across, batches * across};
}

void linear_step(const struct product *all, struct worker *worker) {
    const int64_t parts = least(least(worker->size, MAX_DEPTH_PARTS), all->K / SHALLOWEST);
    if (all->partial_sums && all->w_in != 1 && is_streamed(all) && parts > 1) return by_depth(all, parts, worker);
    const struct grid grid = is_streamed(all) ? streaming_grid(all, worker->size) : grid_of(all, worker->size);
    EACH_TASK(task, worker, grid.tasks) {
        const struct product p = one_of(all, task / grid.across / grid.down);  // an expert has only some of the rows
        if (!p.M) continue;
        if (!is_streamed(&p)) multiply_part(&p, grid, task, worker);
        else some_outputs(&p, task % grid.across, grid.across);
    }
}

int linear(float *y, const float *x, const void *w, int64_t type, int64_t w_out, int64_t w_in, const loose_float *bias,
           int64_t M, int64_t K, int64_t N, int threads) {
    struct product p = product_of(y, x, w, M, K, N);
    p.type = type, p.w_out = w_out, p.w_in = w_in, p.epilogue.bias = bias;
    int status = DONE;
    if (w_in != 1 && is_streamed(&p) && !(p.partial_sums = scratch((MAX_DEPTH_PARTS - 1) * M * N, &status)))
        return status;
    return run_step(threads_for(&p, threads), (step_body *)linear_step, &p);
}
