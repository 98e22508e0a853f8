// y = x W^T + bias, with W already in the panels that the register tile reads: [N / NR][K][NR].
// Each rung defines `weight`, a stored element, and `widen`, which reads LANES of them as floats.
//
// With a few rows of x, each weight is used a few times and the time is that of streaming W from memory.
// With many it is a matmul that has no B to pack, and that fetches one panel while it works on another.
#include "scratch.h"
#include "tasks.h"
#include "tile.h"

enum { STEP_BYTES = NR * sizeof(weight) };

struct job {
    float *y;
    const float *x, *scales;  // scales and bias have one for each column, or are NULL
    const loose_float *bias;
    const weight *w;
    int64_t M, N, K, panels;
    int64_t height;                    // many rows: how many a task takes through its panel
    int64_t copied_top[MAX_THREADS];  // and which rows of x each thread's scratch holds
    int status;
};

INLINE void widen_row(vec row[NV], const weight *w) {
    UNROLL for (int j = 0; j < NV; j++) row[j] = widen(w + j * LANES);
}

// Scales a tile, adds the bias and writes it, while it is still in registers.
INLINE void finish(const struct job *job, vec sums[][NV], const int rows, int64_t i, int64_t panel, bool add) {
    const int64_t left = panel * NR, columns = job->N - left;
    if (job->scales) {  // padded, as the panels are
        UNROLL for (int j = 0; j < NV; j++) {
            UNROLL for (int row = 0; row < rows; row++) sums[row][j] *= load(job->scales + left + j * LANES);
        }
    }
    if (job->bias && !add) {
        float edge[NR];
        const loose_float *bias = job->bias + left;
        if (columns < NR) {
            UNROLL for (int j = 0; j < NR; j++) edge[j] = j < columns ? bias[j] : 0;
            bias = edge;
        }
        UNROLL for (int j = 0; j < NV; j++) {
            UNROLL for (int row = 0; row < rows; row++) sums[row][j] += load(bias + j * LANES);
        }
    }
    write_tile(job->y + i * job->N + left, job->N, sums, rows, columns, add);
}

// ---- Up to MR rows: one pass over the weights ----

// One row has too few sums to hide a multiply-add's latency, so it takes several panels at once. They lie
// far apart, and each is followed by the next task's: that makes long streams, which keep more misses in flight.
INLINE int streams_for(int rows) { return rows == 1 ? 4 : rows <= 3 ? 2 : 1; }

INLINE void stream(const int rows, const struct job *job, int64_t task) {
    const int streams = streams_for(rows);
    const int64_t K = job->K, apart = ceil_div(job->panels, streams);
    vec sums[MR][NV], row[NV];
    const weight *w[MR];
    clear_tile(sums, rows * streams);
    UNROLL for (int s = 0; s < streams; s++) w[s] = job->w + least(task + s * apart, job->panels - 1) * K * NR;

    enum { STEPS = (LINE_BYTES + STEP_BYTES - 1) / STEP_BYTES };  // at least a cache line's worth
    enum { AHEAD = VECTOR_BYTES == 64 ? 4096 : 1024 };            // bytes: a step is four times as long with AVX-512
    int64_t k = 0;
    for (; k + STEPS <= K; k += STEPS) {
        if (streams == 1) {  // the core follows several streams best by itself, but needs help with one
            UNROLL for (int at = 0; at < STEP_BYTES; at += LINE_BYTES) prefetch(w[0] + k * NR, AHEAD + at);
        }
        UNROLL for (int step = 0; step < STEPS; step++) {
            UNROLL for (int s = 0; s < streams; s++) {
                widen_row(row, w[s] + (k + step) * NR);
                outer_product(sums + s * rows, rows, job->x + k + step, K, row);
            }
        }
    }
    for (; k < K; k++) {
        UNROLL for (int s = 0; s < streams; s++) {
            widen_row(row, w[s] + k * NR);
            outer_product(sums + s * rows, rows, job->x + k, K, row);
        }
    }
    UNROLL for (int s = 0; s < streams; s++) {
        if (task + s * apart < job->panels) finish(job, sums + s * rows, rows, 0, task + s * apart, false);
    }
}

static void few_rows(void *shared, int64_t task, int rank) {
    (void)rank;
    const struct job *job = shared;
    FOR_HEIGHT(job->M, stream, job, task);
}

// ---- More rows: strips of x pass over a panel in L2 ----

enum { KC = 768, X_ROW = KC + LINE };  // x is copied in slices KC deep, whose rows are a constant apart
enum { X_FLOATS = 1 << 18 };           // and a thread holds about this much of it at a time

struct tile {
    const float *x;
    const weight *w;
    int64_t i, panel, depth;
    bool add;
    int64_t w_ahead, w_pace;  // in bytes: where to start fetching weights, and how many each turn
};

INLINE void steps(const int count, vec sums[][NV], const int rows, const float *x, const weight *w) {
    UNROLL for (int k = 0; k < count; k++) {
        vec row[NV];
        widen_row(row, w + k * NR);
        outer_product(sums, rows, x + k, X_ROW, row);
    }
}

INLINE void multiply_tile(const int rows, const struct job *job, struct tile t) {
    enum { W_LINES = (TURN * STEP_BYTES / 2 + LINE_BYTES - 1) / LINE_BYTES };  // at least two strips share the fetching
    vec sums[MR][NV];
    clear_tile(sums, rows);
    const float *x = t.x, *y = job->y + t.i * job->N + t.panel * NR;
    const weight *w = t.w;
    const int64_t turns = t.depth / TURN;
    ROLLED for (int64_t turn = 0; turn < turns; turn++, x += TURN, w += TURN * NR) {
        prefetch_l2(t.x, rows * X_ROW * sizeof(float) + turn * LINE_BYTES);  // the start of the next strip
        prefetch_l2(t.w, t.w_ahead);
        if (t.w_pace > LINE_BYTES) {
            UNROLL for (int line = 1; line < W_LINES; line++) prefetch_l2(t.w, t.w_ahead + line * LINE_BYTES);
        }
        t.w_ahead += t.w_pace;
        if (turn % 8 == 0 && turn < 8 * rows) prefetch_l2(y, (turn / 8 * job->N + NR - 1) * sizeof(float));
        steps(TURN, sums, rows, x, w);
    }
    ROLLED for (; x < t.x + t.depth; x++, w += NR) steps(1, sums, rows, x, w);
    finish(job, sums, rows, t.i, t.panel, t.add);
}

static void many_rows(void *shared, int64_t task, int rank) {
    struct job *job = shared;
    const int64_t K = job->K, kc = even_part(K, KC, TURN), panel = task % job->panels;
    const int64_t top = task / job->panels * job->height, height = least(job->height, job->M - top);
    float *slice = scratch(ceil_div(K, kc) * job->height * X_ROW, &job->status);
    if (!slice) return;
    const bool copied = job->copied_top[rank] == top;
    job->copied_top[rank] = top;

    for (int64_t k = 0; k < K; k += kc, slice += height * X_ROW) {
        const int64_t depth = least(kc, K - k), pace = ceil_div(TURN * STEP_BYTES, ceil_div(height, MR));
        for (int64_t i = 0, rows, strip = 0; i < height; i += rows, strip++) {
            rows = next_rows(height - i);
            for (int64_t row = i; !copied && row < i + rows; row++)
                memcpy(slice + row * X_ROW, job->x + (top + row) * K + k, depth * sizeof(float));
            // Each strip fetches its share of the weights that follow these: the next slice, or the next task's.
            const struct tile tile = {
                .x = slice + i * X_ROW, .w = job->w + (panel * K + k) * NR, .i = top + i, .panel = panel,
                .depth = depth, .add = k > 0, .w_ahead = depth * STEP_BYTES + strip * (depth / TURN) * pace,
                .w_pace = pace,
            };
            FOR_HEIGHT(rows, multiply_tile, job, tile);
        }
    }
}

int64_t panel_columns(void) { return NR; }

int linear(float *y, const float *x, const weight *w, const float *scales, const loose_float *bias, int64_t M,
           int64_t K, int64_t N, int threads) {
    struct job job;
    job.y = y, job.x = x, job.w = w, job.scales = scales, job.bias = bias, job.status = 0;
    job.M = M, job.N = N, job.K = K, job.panels = ceil_div(N, NR);
    if ((double)most(M, 8) * N * K < TASK_PRODUCTS) threads = 1;
    if (M <= MR) {
        run_tasks(threads, ceil_div(job.panels, streams_for(M)), few_rows, &job);
        return 0;
    }
    int64_t limit = most(4 * MR, X_FLOATS / most(K, KC));
    if (job.panels < 4 * threads) limit = least(limit, most(2 * MR, M * job.panels / (4 * threads)));  // more tasks
    job.height = even_part(M, limit, 1);
    for (int rank = 0; rank < least(threads, MAX_THREADS); rank++) job.copied_top[rank] = -1;
    run_tasks(threads, ceil_div(M, job.height) * job.panels, many_rows, &job);
    return job.status;
}
