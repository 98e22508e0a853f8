// Attention, forward and backward.
#include "check.h"

// ---- attention: B, H, Hkv, Tq, Tk, D, Dv, causal ----

void attention_stored_scores(float *, const float *, const float *, const float *, int64_t, int64_t, int64_t, int64_t,
                             int);
int attention_flash(float *, const float *, const float *, const float *, const int64_t *, int64_t, int64_t, int64_t,
                    int64_t, int64_t, int64_t, int64_t, int, float, int);

static const sizes SQUARE_HEADS[] = {{1, 1, 1, 1, 1, 1, 1, 1}, {2, 3, 3, 19, 19, 7, 7, 1}};
static const sizes HEADS[] = {
    {1, 1, 1, 1, 1, 1, 1, 1}, {2, 4, 2, 1, 67, 64, 64, 0}, {1, 2, 1, 2, 9, 19, 131, 1}, {1, 2, 2, 17, 5, 3, 2, 1},
    {2, 2, 1, 67, 67, 16, 13, 1}, {1, 1, 1, 199, 199, 5, 4, 1}, {1, 1, 1, 19, 386, 9, 7, 0}, {1, 3, 1, 64, 2, 4, 1, 0},
};

static void check_attention(void *rung, const sizes s) {
    const int64_t B = s[0], H = s[1], Hkv = s[2], Tq = s[3], Tk = s[4], D = s[5], Dv = s[6], causal = s[7];
    float *q = array(B * H * Tq * D, 3), *k = array(B * Hkv * Tk * D, 3), *v = array(B * Hkv * Tk * Dv, 1);
    float *out = array(B * H * Tq * Dv, NAN), scale = 1 / sqrtf(D);
    const int64_t strides[] = {H * Tq * D, Tq * D, D, Hkv * Tk * D, Tk * D, D, Hkv * Tk * Dv, Tk * Dv, Dv};
    if (rung != attention_flash) attention_stored_scores(out, q, k, v, B, H, Tq, D, now.threads);
    else expect(attention_flash(out, q, k, v, strides, B, H, Hkv, Tq, Tk, D, Dv, causal, scale, now.threads), 0, 0);
    double *weights = allocate(Tk * sizeof(double));
    FOR(row, B * H * Tq) {
        const int64_t first = row / Tq / (H / Hkv) * Tk, seen = causal ? least(Tk, row % Tq + 1) : Tk;
        double total = 0;
        FOR(j, seen) {
            double dot = 0;
            FOR(d, D) dot += (double)q[row * D + d] * k[(first + j) * D + d];
            total += weights[j] = exp(dot / sqrt(D));
        }
        FOR(d, Dv) {
            double sum = 0;
            FOR(j, seen) sum += weights[j] * v[(first + j) * Dv + d];
            expect(out[row * Dv + d], sum / total, 1e-5);
        }
    }
}

// ---- Straight from a projection: B, T, H, D, and whether the last position is the only query ----

int self_attention(float *, float *, const float *, int64_t, int64_t, int64_t, int64_t, int64_t, float, int);
int attention_backward(float *, const float *, const float *, const float *, const float *, int64_t, int64_t, int64_t,
                       int64_t, float, int);

static const sizes PROJECTIONS[] = {
    {1, 1, 1, 1}, {2, 2, 3, 5}, {2, 67, 3, 7}, {1, 19, 2, 67}, {1, 64, 1, 16}, {1, 197, 1, 3},
    {2, 1, 2, 3, 1}, {2, 37, 3, 67, 1}, {1, 389, 2, 24, 1},
};
static const sizes SEQUENCES[] = {
    {1, 1, 1, 1}, {2, 2, 3, 5}, {2, 67, 2, 3}, {1, 19, 2, 67}, {1, 64, 1, 16}, {1, 97, 1, 5}, {1, 197, 1, 2},
};
static const float SCALE = 0.3f;

// The softmax of the query at `q` over the first `seen` keys, which are `row` apart. Gives the log of its denominator.
static double softmax_of(double *weights, const float *q, const float *k, int64_t row, int64_t seen, int64_t D) {
    double total = 0;
    FOR(j, seen) {
        double dot = 0;
        FOR(d, D) dot += (double)q[d] * k[j * row + d];
        total += weights[j] = exp(dot * SCALE);
    }
    FOR(j, seen) weights[j] /= total;
    return log(total);
}

static double mixture(const double *weights, const float *v, int64_t row, int64_t seen) {
    double sum = 0;
    FOR(j, seen) sum += weights[j] * v[j * row];
    return sum;
}

static void check_self_attention(void *rung, const sizes s) {
    const int64_t B = s[0], T = s[1], H = s[2], D = s[3], Tq = s[4] ? 1 : T, C = H * D, row = 3 * C;
    float *qkv = array(B * T * row, 2), *out = array(B * Tq * C, NAN), *log_sums = array(B * H * Tq, NAN);
    if (failed(((typeof(self_attention) *)rung)(out, log_sums, qkv, B, Tq, T, H, D, SCALE, now.threads))) return;
    double *weights = allocate(T * sizeof(double));
    FOR(b, B) FOR(h, H) FOR(i, Tq) {
        const int64_t t = T - Tq + i;
        const float *q = qkv + b * T * row + h * D, *k = q + C, *v = k + C;
        expect(log_sums[(b * H + h) * Tq + i], softmax_of(weights, q + t * row, k, row, t + 1, D), 1e-5);
        FOR(d, D) expect(out[(b * Tq + i) * C + h * D + d], mixture(weights, v + d, row, t + 1), 1e-5);
    }
}

static void check_attention_backward(void *rung, const sizes s) {
    const int64_t B = s[0], T = s[1], H = s[2], D = s[3], C = H * D, row = 3 * C;
    float *qkv = array(B * T * row, 2), *dout = array(B * T * C, 1), *dqkv = array(B * T * row, NAN);
    float *out = array(B * T * C, NAN), *log_sums = array(B * H * T, NAN);
    double *p = allocate(T * sizeof(double)), *dp = allocate(T * sizeof(double)), *want = zeros(B * T * row);
    if (B > 1) qkv[0] = qkv[C] = qkv[2 * C] = NAN;  // the first head's must not reach the heads that follow it
    FOR(b, B) FOR(h, H) FOR(t, T) {
        const int64_t q = (b * T + t) * row + h * D, k = b * T * row + C + h * D, v = k + C;
        const int64_t o = (b * T + t) * C + h * D;
        log_sums[(b * H + h) * T + t] = softmax_of(p, qkv + q, qkv + k, row, t + 1, D);
        FOR(d, D) out[o + d] = mixture(p, qkv + v + d, row, t + 1);
        double mean_dp = 0;
        FOR(j, t + 1) {
            dp[j] = 0;
            FOR(d, D) dp[j] += (double)dout[o + d] * qkv[v + j * row + d];
            mean_dp += p[j] * dp[j];
        }
        FOR(j, t + 1) FOR(d, D) {
            const double dscore = SCALE * p[j] * (dp[j] - mean_dp);
            want[q + d] += dscore * qkv[k + j * row + d];
            want[k + j * row + d] += dscore * qkv[q + d];
            want[v + j * row + d] += p[j] * dout[o + d];
        }
    }
    typeof(attention_backward) *backward = rung;
    if (failed(backward(dqkv, dout, qkv, out, log_sums, B, T, H, D, SCALE, now.threads))) return;
    FOR(i, B * T * row) expect(dqkv[i], want[i], 3e-5);
}

const struct rung ATTENTION_RUNGS[] = {
    RUNG(attention, stored_scores, SQUARE_HEADS),
    RUNG(attention, flash, HEADS),
    KERNEL(self_attention, PROJECTIONS, .starved = true),
    KERNEL(attention_backward, SEQUENCES, .starved = true),
    {0},
};
