// Rung "flash": takes NR queries through the keys a block at a time, with an online softmax, so the scores
// never leave the cache. Keys that the causal mask hides from all NR are skipped.
//
// Everything is held transposed, with a query in each lane:
//
//   scores^T [keys, NR] = K [keys, D] Q^T [D, NR]        out^T [D, NR] += V^T [D, keys] scores^T [keys, NR]
//
// So K and V are the register tile's broadcast operand, which it reads in place, and neither is ever packed.
// And a softmax runs down the rows, with no sum across lanes.
#include "elements.h"
#include "product.h"
#include "scratch.h"
#include "softmax_row.h"
#include "steps.h"
#include "transpose.h"

enum { KEYS = 192 };  // to a block

struct heads {  // [B, H, T, D], with any strides but the last
    const float *at;
    int64_t batch, head, row;
};

struct job {
    struct heads out, q, k, v, mask;  // the mask is added to the scores, or is NULL
    float *log_sums;  // [B, H, Tq], or NULL: the log of each softmax's denominator, for the backward pass
    int64_t B, H, group, Tq, Tk, D, Dv;  // `group` query heads share one key and value head
    int64_t causal, type;                // of k and v
    double scale;
};

INLINE const float *row_of(struct heads x, int64_t b, int64_t h, int64_t t) {
    return x.at + b * x.batch + h * x.head + t * x.row;
}

// `lead` is how far the first key lies beyond the first query. A key is hidden from the lanes before its own.
INLINE void score_tile(const int rows, float *scores, vec peak[NV], const float *k, int64_t k_row,
                       const float *queries, int64_t D, int64_t lead, bool masked) {
    vec sums[MR][NV];
    clear_tile(sums, rows);
    accumulate(sums, rows, k, k_row, 1, queries, NR, D);
    if (masked) {  // it lies where the scores go
        UNROLL for (int i = 0; i < rows; i++) {
            UNROLL for (int j = 0; j < NV; j++) sums[i][j] += load(scores + i * NR + j * LANES);
        }
    }
    if (lead + rows > 1) {
        UNROLL for (int i = 0; i < rows; i++) {
            UNROLL for (int j = 0; j < NV; j++)
                sums[i][j] = choose(LANE_NUMBERS < (int32_t)(lead + i - j * LANES), splat(-INFINITY), sums[i][j]);
        }
    }
    UNROLL for (int i = 0; i < rows; i++) {
        store_row(scores + i * NR, sums[i]);
        UNROLL for (int j = 0; j < NV; j++) peak[j] = larger(sums[i][j], peak[j]);
    }
}

INLINE void value_tile(const int rows, float *mixed, const vec shrink[NV], const float *v, int64_t v_row,
                       const float *weights, int64_t keys) {
    vec sums[MR][NV];
    clear_tile(sums, rows);
    accumulate(sums, rows, v, 1, v_row, weights, NR, keys);
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int j = 0; j < NV; j++) sums[i][j] += load(mixed + i * NR + j * LANES) * shrink[j];
        store_row(mixed + i * NR, sums[i]);
    }
}

// Turns scores into weights under the new peak. `shrink` brings what was summed under the old one into line.
INLINE void online_softmax(float *scores, int64_t keys, const vec old_peak[NV], const vec peak[NV], vec total[NV],
                           vec shrink[NV]) {
    vec base[NV];
    UNROLL for (int j = 0; j < NV; j++) {
        base[j] = choose(peak[j] == -INFINITY, (vec){0}, peak[j]);  // all masked so far: avoid inf - inf
        shrink[j] = power_of_two((old_peak[j] - base[j]) * LOG2_E);
        total[j] *= shrink[j];
    }
    vec sums[NV] = {0};
    for (float *row = scores; row < scores + keys * NR; row += NR) {
        UNROLL for (int j = 0; j < NV; j++) {
            const vec weight = power_of_two((load(row + j * LANES) - base[j]) * LOG2_E);
            store(row + j * LANES, weight);
            sums[j] += weight;
        }
    }
    UNROLL for (int j = 0; j < NV; j++) total[j] += sums[j];
}

// Fetches some of this task's rows of the output, and of the rows of Q, K and V that the next task adds.
INLINE void fetch_ahead(const struct job *job, int64_t b, int64_t h, int64_t first, int64_t row, int64_t end) {
    const float *q = row_of(job->q, b, h, 0), *out = row_of(job->out, b, h, 0);
    const float *k = row_of(job->k, b, h / job->group, 0), *v = row_of(job->v, b, h / job->group, 0);
    for (int64_t t = first + row; t < first + end; t++)
        for (int64_t d = 0; d < job->D; d += LINE) {
            prefetch_l2(q, ((t + NR) * job->q.row + d) * sizeof(float));
            prefetch_l2(k, ((t + NR) * job->k.row + d) * sizeof(float));
            prefetch_l2(v, ((t + NR) * job->v.row + d) * sizeof(float));
            prefetch_l2(out, (t * job->out.row + d) * sizeof(float));
        }
}

// Narrows the keys to those that the mask shows to any of these queries, as under a window or with padding.
static void visible_keys(const float *mask, int64_t mask_row, int64_t queries, int64_t *first, int64_t *end) {
    int64_t lowest = *end, highest = 0;
    for (int64_t i = 0; i < (mask_row ? queries : 1); i++, mask += mask_row) {
        int64_t low = 0, high = *end;
        while (low < lowest && mask[low] == -INFINITY) low++;
        while (high - LANES >= highest
            && !sum_of_lanes(choose(load(mask + high - LANES) == -INFINITY, splat(0), splat(1))))
            high -= LANES;
        lowest = low, highest = most(highest, high);
    }
    *first = lowest, *end = highest;
}

static void query_block(const struct job *job, int64_t task, int *status) {
    const int64_t D = job->D, Dv = job->Dv, blocks = ceil_div(job->Tq, NR);
    const int64_t b = task / blocks / job->H, h = task / blocks % job->H;
    const int64_t first = task % blocks * NR, count = least(NR, job->Tq - first);
    int64_t start = 0, seen = job->causal ? least(job->Tk, first + count) : job->Tk;
    const float *mask = job->mask.at ? row_of(job->mask, b, h, first) : NULL;
    if (mask) visible_keys(mask, job->mask.row, count, &start, &seen);
    float *queries = scratch((D + Dv + KEYS) * NR, status);
    if (!queries) return;
    float *mixed = queries + D * NR, *scores = mixed + Dv * NR;

    if (count < NR) memset(queries, 0, D * NR * sizeof(float));
    transpose(queries, NR, row_of(job->q, b, h, first), job->q.row, count, D);
    const float scale = (float)job->scale;
    for (int64_t i = 0; i < D * NR; i += LANES) store(queries + i, load(queries + i) * scale);
    memset(mixed, 0, Dv * NR * sizeof(float));

    vec peak[NV], total[NV] = {0}, old_peak[NV], shrink[NV];
    UNROLL for (int j = 0; j < NV; j++) peak[j] = splat(-INFINITY);
    for (; start < seen; start += KEYS) {
        const int64_t keys = least(KEYS, seen - start);
        if (mask && count < NR) memset(scores, 0, keys * NR * sizeof(float));
        if (mask) transpose(scores, NR, mask + start, job->mask.row, count, keys);
        memcpy(old_peak, peak, sizeof peak);
        for (int64_t i = 0, rows; i < keys; i += rows) {
            rows = next_rows(keys - i);
            const float *k = row_of(job->k, b, h / job->group, start + i);
            const int64_t lead = job->causal ? start + i - first : -MR;
            FOR_HEIGHT(rows, score_tile, scores + i * NR, peak, k, job->k.row, queries, D, lead, mask);
        }
        online_softmax(scores, keys, old_peak, peak, total, shrink);
        const float *v = row_of(job->v, b, h / job->group, start);
        for (int64_t d = 0, rows; d < Dv; d += rows) {
            rows = next_rows(Dv - d);
            if (start == 0) fetch_ahead(job, b, h, first, d * NR / Dv, (d + rows) * NR / Dv);
            FOR_HEIGHT(rows, value_tile, mixed + d * NR, shrink, v + d, job->v.row, scores, keys);
        }
    }

    UNROLL for (int j = 0; j < NV; j++) {
        const vec share = choose(total[j] == 0, (vec){0}, 1 / total[j]);  // a query that sees no key gives 0
        for (int64_t d = 0; d < Dv; d++) store(mixed + d * NR + j * LANES, load(mixed + d * NR + j * LANES) * share);
    }
    transpose((float *)row_of(job->out, b, h, first), job->out.row, mixed, NR, Dv, count);
    if (job->log_sums) {
        float peaks[NR], totals[NR], *log_sums = job->log_sums + (b * job->H + h) * job->Tq + first;
        store_row(peaks, peak), store_row(totals, total);
        for (int64_t i = 0; i < count; i++) log_sums[i] = peaks[i] + logf(totals[i]);
    }
}

// Decoding has one query a head, which would leave all lanes but one idle. So here the lanes run along D.
INLINE void one_query(const int64_t type, const struct job *job, int64_t task, int *status) {
    const int64_t D = job->D, Dv = job->Dv, k_row = job->k.row, v_row = job->v.row;
    const int64_t b = task / job->Tq / job->H, h = task / job->Tq % job->H, t = task % job->Tq;
    const int64_t seen = job->causal ? least(job->Tk, t + 1) : job->Tk;
    float *scores = scratch(seen, status), *out = (float *)row_of(job->out, b, h, t);
    if (!scores) return;

    const float *q = row_of(job->q, b, h, t), *mask = job->mask.at ? row_of(job->mask, b, h, t) : NULL;
    const void *k = element(job->k.at, type, b * job->k.batch + h / job->group * job->k.head);
    const void *v = element(job->v.at, type, b * job->v.batch + h / job->group * job->v.head);
    enum { AT_ONCE = 4, AHEAD = 16 };  // keys
    for (int64_t first = 0; first < seen; first += AT_ONCE) {
        vec sums[AT_ONCE] = {0};
        int64_t d = 0, at[AT_ONCE];
        UNROLL for (int i = 0; i < AT_ONCE; i++) at[i] = least(first + i, seen - 1) * k_row;
        ROLLED for (; d + LANES <= D; d += LANES) {
            UNROLL for (int i = 0; i < AT_ONCE; i++) sums[i] += load(q + d) * load_as(type, k, at[i] + d);
            prefetch(k, (at[0] + AHEAD * k_row + AT_ONCE * d) * bytes_of(type));
            prefetch(k, (at[0] + AHEAD * k_row + AT_ONCE * d) * bytes_of(type) + LINE_BYTES);
            prefetch_l2(v, (first * v_row + AT_ONCE * d) * bytes_of(type));
            prefetch_l2(v, (first * v_row + AT_ONCE * d) * bytes_of(type) + LINE_BYTES);
        }
        UNROLL for (int i = 0; i < AT_ONCE; i++) {
            if (first + i == seen) break;
            float dot = sum_of_lanes(sums[i]);
            ROLLED for (int64_t rest = d; rest < D; rest++) dot += q[rest] * float_at(type, k, at[i] + rest);
            scores[first + i] = dot * (float)job->scale + (mask ? mask[first + i] : 0);
        }
    }
    const float peak = row_peak(scores, seen);
    const float total = exponentials(scores, scores, seen, peak == -INFINITY ? 0 : peak, 0);
    const float share = total == 0 ? 0 : 1 / total;
    if (job->log_sums) job->log_sums[task] = peak + logf(total);

    enum { WIDTH = 64 / LANES };  // vectors, of a head's usual size
    int64_t d = 0;
    for (; d + WIDTH * LANES <= Dv; d += WIDTH * LANES) {
        vec sums[WIDTH] = {0};
        for (int64_t i = 0; i < seen; i++) {
            UNROLL for (int j = 0; j < WIDTH; j++) sums[j] += scores[i] * load_as(type, v, i * v_row + d + j * LANES);
        }
        UNROLL for (int j = 0; j < WIDTH; j++) store(out + d + j * LANES, sums[j] * share);
    }
    for (; d + LANES <= Dv; d += LANES) {
        vec sums = {0};
        for (int64_t i = 0; i < seen; i++) sums += scores[i] * load_as(type, v, i * v_row + d);
        store(out + d, sums * share);
    }
    memset(out + d, 0, (Dv - d) * sizeof(float));
    for (int64_t i = 0; d < Dv && i < seen; i++)
        ROLLED for (int64_t j = d; j < Dv; j++) out[j] += scores[i] * share * float_at(type, v, i * v_row + j);
}

void attention_step(const struct job *job, struct worker *worker) {
    const int64_t heads = job->B * job->H;
    int *status = &worker->crew->status;
    if (job->Tq <= NR / 4 || job->type != FLOAT32) {
        EACH_TASK(task, worker, heads * job->Tq) FOR_FLOAT_TYPE(job->type, one_query, job, task, status);
    } else {
        EACH_TASK(task, worker, heads * ceil_div(job->Tq, NR)) query_block(job, task, status);
    }
}

static int attend(struct job *job, int64_t B, int threads) {
    job->B = B;
    if ((double)B * job->H * most(job->Tq, 8) * job->Tk * (job->D + job->Dv) < TASK_PRODUCTS) threads = 1;
    return run_step(threads, (step_body *)attention_step, job);
}

// `strides` has the batch, head and row strides of q, then of k, then of v. `out` is dense.
int attention(float *out, const float *q, const float *k, const float *v, const int64_t strides[9], int64_t B,
              int64_t H, int64_t Hkv, int64_t Tq, int64_t Tk, int64_t D, int64_t Dv, int causal, float scale,
              int threads) {
    struct job job = {
        .out = {out, H * Tq * Dv, Tq * Dv, Dv}, .q = {q, strides[0], strides[1], strides[2]},
        .k = {k, strides[3], strides[4], strides[5]}, .v = {v, strides[6], strides[7], strides[8]},
        .H = H, .group = H / Hkv, .Tq = Tq, .Tk = Tk, .D = D, .Dv = Dv, .causal = causal, .scale = scale,
    };
    return attend(&job, B, threads);
}

// Causal attention straight from a projection, [B, T, 3, H, D], into [B, Tq, H, D].
// Tq is T, or 1 for the last position alone.
int self_attention(float *out, float *log_sums, const float *qkv, int64_t B, int64_t Tq, int64_t T, int64_t H,
                   int64_t D, float scale, int threads) {
    const int64_t C = H * D, row = 3 * C;
    struct job job = {
        .out = {out, Tq * C, D, C}, .log_sums = log_sums, .q = {qkv + (T - Tq) * row, T * row, D, row},
        .k = {qkv + C, T * row, D, row}, .v = {qkv + 2 * C, T * row, D, row},
        .H = H, .group = 1, .Tq = Tq, .Tk = T, .D = D, .Dv = D, .causal = Tq > 1, .scale = scale,
    };
    return attend(&job, B, threads);
}
