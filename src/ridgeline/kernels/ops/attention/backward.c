// Flash attention's backward pass, causal. It makes the weights again, a block at a time, from Q, K and the
// log of each query's softmax sum, so nothing of size T x T is ever stored.
//
//   P = exp(scale Q K^T - log_sums)        dS = scale P (dO V^T - delta),  where delta = the row sums of dO O
//   dV = P^T dO        dK = dS^T Q        dQ = dS K
//
// As in the forward pass, P and dS are held transposed, with a query in each lane.
// A task is one head, so no two threads add to the same gradient and the sums have one order.
#include "exp.h"
#include "product.h"
#include "scratch.h"
#include "tasks.h"
#include "transpose.h"

enum { QUERIES = 64, KEYS = 96 };  // to a block

struct job {
    float *dqkv;
    const float *dout, *qkv, *out, *log_sums;
    int64_t T, H, D;
    float scale;
    int status;
};

// One head, copied out of the projection so that its rows are dense. They are padded to whole tiles, `wide`.
struct head {
    int64_t D, wide;
    float *k, *v, *dk, *dv;                 // [T, wide]
    float *q, *dout;                        // [QUERIES, wide]
    float *q_panels, *dout_panels, *dq;     // the transposes: [QUERIES / NR, D, NR]
    float *weights, *dscores;               // [KEYS, QUERIES]
    float log_sums[QUERIES], delta[QUERIES];
};

struct product {  // of NR columns
    float *c;
    int64_t c_row;
    const float *a;
    int64_t a_row, a_step;
    const float *b;
    int64_t b_step, depth;
    bool add;
};

INLINE void tile(const int rows, const struct product p, int64_t i) {
    vec sums[MR][NV];
    clear_tile(sums, rows);
    accumulate(sums, rows, p.a + i * p.a_row, p.a_row, p.a_step, p.b, p.b_step, p.depth);
    write_tile(p.c + i * p.c_row, p.c_row, sums, rows, NR, p.add);
}

static __attribute__((noinline)) void multiply(const struct product p, int64_t height) {
    for (int64_t i = 0, rows; i < height; i += rows) {
        rows = next_rows(height - i);
        FOR_HEIGHT(rows, tile, p, i);
    }
}

static void copy_rows(float *to, int64_t to_row, const float *from, int64_t from_row, int64_t rows, int64_t D) {
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t d = 0; d < D; d += LINE) prefetch(from, ((i + 8) * from_row + d) * sizeof(float));
        memcpy(to + i * to_row, from + i * from_row, D * sizeof(float));
    }
}

// Turns scores into P and dO V^T into dS. `lead` is how far the first key lies beyond the first query.
static void softmax_backward(const struct head *h, int64_t keys, int64_t lead, float scale) {
    for (int64_t i = 0; i < keys; i++)
        for (int j = 0; j < QUERIES; j += LANES) {
            float *weight = h->weights + i * QUERIES + j, *dscore = h->dscores + i * QUERIES + j;
            const vec exponent = (load(weight) * scale - load(h->log_sums + j)) * LOG2_E;
            const ivec dropped = (LANE_NUMBERS < (int32_t)(lead + i - j)) | (exponent < NEGLIGIBLE_EXPONENT);
            const vec p = choose(dropped, (vec){0}, power_of_two(exponent));
            store(weight, p);
            store(dscore, choose(dropped, (vec){0}, (load(dscore) - load(h->delta + j)) * scale * p));
        }
}

// `count` queries from `first` on, against `keys` keys from `start` on.
static void block(const struct head *h, int64_t first, int64_t count, int64_t start, int64_t keys, float scale) {
    const int64_t D = h->D, wide = h->wide;
    const float *k = h->k + start * wide, *v = h->v + start * wide;
    for (int64_t j = 0; j < count; j += NR) {
        const int64_t seen = least(keys, first + j + NR - start);  // the mask hides the rest from this whole panel
        multiply((struct product){h->weights + j, QUERIES, k, wide, 1, h->q_panels + j * D, NR, D, false}, seen);
        multiply((struct product){h->dscores + j, QUERIES, v, wide, 1, h->dout_panels + j * D, NR, D, false}, seen);
    }
    softmax_backward(h, keys, start - first, scale);
    for (int64_t j = 0; j < count; j += NR) {
        const int64_t seen = least(keys, first + j + NR - start);
        multiply((struct product){h->dq + j * D, NR, k, 1, wide, h->dscores + j, QUERIES, seen, true}, D);
    }
    for (int64_t i = 0; i < keys; i += 4 * MR) {
        const int64_t skip = most(0, start + i - first), rows = least(4 * MR, keys - i);  // earlier queries are masked
        const int64_t from = i * QUERIES + skip, depth = count - skip;
        for (int64_t d = 0; d < wide; d += NR) {
            const int64_t to = (start + i) * wide + d, at = skip * wide + d;
            multiply((struct product){h->dv + to, wide, h->weights + from, QUERIES, 1, h->dout + at, wide, depth, true},
                     rows);
            multiply((struct product){h->dk + to, wide, h->dscores + from, QUERIES, 1, h->q + at, wide, depth, true},
                     rows);
        }
    }
}

static float dot(const float *x, const float *y, int64_t D) {
    vec sums = {0};
    for (int64_t d = 0; d < D; d += LANES) sums += load_up_to(x + d, D - d) * load_up_to(y + d, D - d);
    return sum_of_lanes(sums);
}

static void one_head(void *shared, int64_t task, int rank) {
    (void)rank;
    struct job *job = shared;
    const int64_t T = job->T, D = job->D, C = job->H * D, wide = ceil_div(D, NR) * NR;
    const int64_t row = task / job->H * T, column = task % job->H * D;
    const int64_t floats = (4 * T + 2 * QUERIES) * wide + 3 * QUERIES * D + 2 * KEYS * QUERIES;
    struct head h = {.D = D, .wide = wide, .k = scratch(floats, &job->status)};
    if (!h.k) return;
    memset(h.k, 0, floats * sizeof(float));
    h.v = h.k + T * wide, h.dk = h.v + T * wide, h.dv = h.dk + T * wide;
    h.q = h.dv + T * wide, h.dout = h.q + QUERIES * wide;
    h.q_panels = h.dout + QUERIES * wide, h.dout_panels = h.q_panels + QUERIES * D, h.dq = h.dout_panels + QUERIES * D;
    h.weights = h.dq + QUERIES * D, h.dscores = h.weights + KEYS * QUERIES;

    const float *q = job->qkv + row * 3 * C + column, *out = job->out + row * C + column;
    float *dq = job->dqkv + row * 3 * C + column;
    copy_rows(h.k, wide, q + C, 3 * C, T, D);
    copy_rows(h.v, wide, q + 2 * C, 3 * C, T, D);
    for (int64_t first = 0; first < T; first += QUERIES) {
        const int64_t count = least(QUERIES, T - first);  // the lanes beyond it compute something that nothing reads
        copy_rows(h.q, wide, q + first * 3 * C, 3 * C, count, D);
        copy_rows(h.dout, wide, job->dout + (row + first) * C + column, C, count, D);
        for (int64_t j = 0; j < count; j++) {
            h.log_sums[j] = job->log_sums[task * T + first + j];
            h.delta[j] = dot(h.dout + j * wide, out + (first + j) * C, D);
        }
        for (int64_t j = 0; j < count; j += NR) {
            transpose(h.q_panels + j * D, NR, h.q + j * wide, wide, NR, D);
            transpose(h.dout_panels + j * D, NR, h.dout + j * wide, wide, NR, D);
        }
        memset(h.dq, 0, QUERIES * D * sizeof(float));
        for (int64_t start = 0; start < first + count; start += KEYS)
            block(&h, first, count, start, least(KEYS, first + count - start), job->scale);
        for (int64_t j = 0; j < count; j += NR)
            transpose(dq + (first + j) * 3 * C, 3 * C, h.dq + j * D, NR, D, least(NR, count - j));
    }
    copy_rows(dq + C, 3 * C, h.dk, wide, T, D);
    copy_rows(dq + 2 * C, 3 * C, h.dv, wide, T, D);
}

// qkv and dqkv are [B, T, 3, H, D], out and dout are [B, T, H, D], and log_sums is [B, H, T].
int attention_backward(float *dqkv, const float *dout, const float *qkv, const float *out, const float *log_sums,
                       int64_t B, int64_t T, int64_t H, int64_t D, float scale, int threads) {
    struct job job = {dqkv, dout, qkv, out, log_sums, T, H, D, scale, 0};
    run_tasks(threads, B * H, one_head, &job);
    return job.status;
}
