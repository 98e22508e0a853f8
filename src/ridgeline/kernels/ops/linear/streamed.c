// y = x W^T + bias for a few rows of x, on weights that are read once, where torch keeps them.
// The time is that of streaming W from memory, so both layouts are read in long runs that are fetched ahead.
// A checkpoint's file may leave W and the bias at any byte. Many rows go to matmul/packed.c.
#include "scratch.h"
#include "tasks.h"
#include "tile.h"

struct job {
    float *y;
    const float *x;
    const loose_float *w, *bias;  // the bias may be NULL
    int64_t M, K, N, stride;      // from one stored row of W to the next
    int64_t each;                 // outputs in a task, or in each of its streams
    int64_t parts;                // [in, out]: of the depth. The first is summed in y,
    float *partial;               // and the others here
};

// The rows of x go in as few passes as the tile's height allows, all of about one height.
INLINE int pass_rows(int64_t left, int tallest) { return (int)ceil_div(left, ceil_div(left, tallest)); }

// ---- W is [out, in]: dot products, with the lanes along the depth ----

// A tile is DOT_ROWS rows of x by STREAMS rows of W: 12 sums and 4 operands fill AVX2's registers.
// The rows of W lie far apart, and each is followed by the next tile's, which makes long streams.
enum { DOT_ROWS = 4, STREAMS = 3 };

INLINE void dot_step(vec sums[][STREAMS], const int rows, const float *x, int64_t K, const loose_float *w[],
                     int64_t k) {
    vec weights[STREAMS];
    UNROLL for (int s = 0; s < STREAMS; s++) weights[s] = load(w[s] + k);
    UNROLL for (int i = 0; i < rows; i++) {
        const vec values = load(x + i * K + k);
        UNROLL for (int s = 0; s < STREAMS; s++) sums[i][s] = multiply_add(sums[i][s], values, weights[s]);
    }
}

// It fetches from `ahead` bytes past each row of W on, `pace` bytes for each line that it reads.
INLINE void dots(const int rows, const struct job *job, int64_t top, const int64_t output[], int64_t ahead,
                 int64_t pace) {
    const int64_t K = job->K;
    const float *x = job->x + top * K;
    const loose_float *w[STREAMS];
    vec sums[DOT_ROWS][STREAMS];
    UNROLL for (int s = 0; s < STREAMS; s++) {
        w[s] = job->w + output[s] * job->stride;
        UNROLL for (int i = 0; i < rows; i++) sums[i][s] = (vec){0};
    }
    int64_t k = 0;
    ROLLED for (; k + LINE <= K; k += LINE, ahead += pace) {
        if (pace) {
            UNROLL for (int s = 0; s < STREAMS; s++) prefetch(w[s], ahead);
        }
        UNROLL for (int lane = 0; lane < LINE; lane += LANES) dot_step(sums, rows, x, K, w, k + lane);
    }
    float totals[DOT_ROWS][STREAMS];
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int s = 0; s < STREAMS; s++) totals[i][s] = sum_of_lanes(sums[i][s]);
    }
    ROLLED for (; k < K; k++) {
        UNROLL for (int i = 0; i < rows; i++) {
            UNROLL for (int s = 0; s < STREAMS; s++) totals[i][s] += x[i * K + k] * w[s][k];
        }
    }
    UNROLL for (int s = 0; s < STREAMS; s++) {
        const float bias = job->bias ? job->bias[output[s]] : 0;
        UNROLL for (int i = 0; i < rows; i++) job->y[(top + i) * job->N + output[s]] = totals[i][s] + bias;
    }
}

static void out_by_in(void *shared, int64_t task, int rank) {
    (void)rank;
    const struct job *job = shared;
    const int64_t apart = ceil_div(job->N, STREAMS), passes = ceil_div(job->M, DOT_ROWS);
    // With one row of x the core fetches best by itself. With more, one pass fetches a little ahead of where it reads,
    // and several share the fetching of the next tile's rows.
    const int64_t pace = job->M == 1 ? 0 : ceil_div(LINE_BYTES, passes);
    const int64_t first = passes == 1 ? 12 * LINE_BYTES : job->stride * (int64_t)sizeof(float);
    for (int64_t j = task * job->each; j < least(apart, (task + 1) * job->each); j++) {
        int64_t output[STREAMS];  // past the last one, a stream repeats the first stream's
        UNROLL for (int s = 0; s < STREAMS; s++) output[s] = j + s * apart < job->N ? j + s * apart : j;
        for (int64_t i = 0, rows, ahead = first; i < job->M; i += rows, ahead += job->K / LINE * pace) {
            switch (rows = pass_rows(job->M - i, DOT_ROWS)) {
            case 1: dots(1, job, i, output, ahead, pace); break;
            case 2: dots(2, job, i, output, ahead, pace); break;
            case 3: dots(3, job, i, output, ahead, pace); break;
            default: dots(DOT_ROWS, job, i, output, ahead, pace); break;
            }
        }
    }
}

// ---- W is [in, out]: outer products, with the lanes along the outputs ----

// The register tile goes along BAND rows of W, adding to sums that stay in cache. These rows too lie far apart and are
// followed by the next band's. Cutting the outputs would break those streams, so threads first share out the depth.
// AVX-512's tile takes four lines from each row at once, which the core doesn't fetch in time by itself.
enum { BAND = VECTOR_BYTES == 64 ? 8 : 4, FETCHED = VECTOR_BYTES == 64 ? NR : 0 };

struct band {
    float *y;
    int64_t k, apart, left, right;
};

INLINE void along_band(const int rows, const struct job *job, int64_t top, struct band b) {
    const int64_t N = job->N, step_floats = b.apart * job->stride;
    float x[BAND][MR];  // so that one register addresses them all
    UNROLL for (int step = 0; step < BAND; step++) {
        UNROLL for (int i = 0; i < rows; i++) x[step][i] = job->x[(top + i) * job->K + b.k + step * b.apart];
    }
    const loose_float *w = job->w + b.k * job->stride;
    float *y = b.y + top * N;
    int64_t j = b.left;
    ROLLED for (; j + NR <= b.right; j += NR) {
        vec sums[MR][NV], row[NV];
        UNROLL for (int i = 0; i < rows; i++) load_row(sums[i], y + i * N + j);
        UNROLL for (int step = 0; step < BAND; step++) {
            load_row(row, w + step * step_floats + j);
            UNROLL for (int at = 0; at < FETCHED; at += LINE) prefetch(w + step * step_floats + j + at, 1024);
            outer_product(sums, rows, x[step], 1, row);
        }
        UNROLL for (int i = 0; i < rows; i++) store_row(y + i * N + j, sums[i]);
    }
    ROLLED for (; j < b.right; j++) {
        ROLLED for (int i = 0; i < rows; i++) {
            UNROLL for (int step = 0; step < BAND; step++) y[i * N + j] += x[step][i] * w[step * step_floats + j];
        }
    }
}

static void in_by_out(void *shared, int64_t task, int rank) {
    (void)rank;
    const struct job *job = shared;
    const int64_t M = job->M, K = job->K, N = job->N, part = task % job->parts, bands = K / BAND;
    const int64_t first = bands * part / job->parts, apart = bands * (part + 1) / job->parts - first;
    const int64_t left = task / job->parts * job->each, right = least(left + job->each, N);
    float *y = part ? job->partial + (part - 1) * M * N : job->y;
    for (int64_t i = 0; i < M; i++) {
        float *sums = y + i * N;
        if (job->bias && !part) memcpy(sums + left, job->bias + left, (right - left) * sizeof(float));
        else memset(sums + left, 0, (right - left) * sizeof(float));
        for (int64_t k = bands * BAND; !part && k < K; k++)  // what whole bands leave over
            for (int64_t j = left; j < right; j++) sums[j] += job->x[i * K + k] * job->w[k * job->stride + j];
    }
    for (int64_t k = first * BAND; k < first * BAND + apart; k++)
        for (int64_t i = 0, rows; i < M; i += rows) {
            const struct band band = {y, k, apart, left, right};
            rows = pass_rows(M - i, MR);
            FOR_HEIGHT(rows, along_band, job, i, band);
        }
}

// Weight (n, k) is at w[n * w_out + k * w_in], and one of those strides is 1.
int linear(float *y, const float *x, const loose_float *w, int64_t w_out, int64_t w_in, const loose_float *bias,
           int64_t M, int64_t K, int64_t N, int threads) {
    struct job job = {.y = y, .x = x, .w = w, .bias = bias, .M = M, .K = K, .N = N, .stride = w_in == 1 ? w_out : w_in};
    if ((double)most(M, 8) * N * K < TASK_PRODUCTS) threads = 1;
    if (w_in == 1) {
        job.each = ceil_div(TASK_FLOATS, K);
        run_tasks(threads, ceil_div(ceil_div(N, STREAMS), job.each), out_by_in, &job);
        return 0;
    }
    // A task's sums fit in L2. One thread adds the parts up, so they are few and each is deep.
    enum { WIDEST = 4096, MAX_DEPTH_PARTS = 4, SHALLOWEST = 64 };
    int status = 0;
    job.parts = N >= threads * WIDEST ? 1 : most(1, least(least(threads, MAX_DEPTH_PARTS), K / SHALLOWEST));
    const int64_t across = threads / job.parts;
    job.each = ceil_div(ceil_div(N, across * ceil_div(N, across * WIDEST)), NR) * NR;
    if (job.parts > 1 && !(job.partial = scratch((job.parts - 1) * M * N, &status))) return status;
    run_tasks(threads, job.parts * ceil_div(N, job.each), in_by_out, &job);
    for (int64_t part = 1; part < job.parts; part++)
        for (int64_t at = 0; at < M * N; at++) y[at] += job.partial[(part - 1) * M * N + at];
    return 0;
}
