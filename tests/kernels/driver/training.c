// The kernels that only training uses, but for attention's. A weight's gradient is added to what was there.
#include "check.h"

static int32_t *numbers_below(int64_t end, int64_t count) {
    int32_t *numbers = allocate(count * sizeof(int32_t));
    FOR(i, count) numbers[i] = (int64_t)(fabs(uniform()) * 1e6) % end;
    numbers[0] = 0, numbers[count - 1] = end - 1;
    return numbers;
}

// ---- embedding: B, T, C, V ----

void embedding_gather(float *, const int32_t *, const float *, const float *, int64_t, int64_t, int64_t, int);
void embedding_backward(float *, float *, const float *, const int32_t *, int64_t, int64_t, int64_t, int);

static const sizes LOOKUPS[] = {{1, 1, 1, 1}, {3, 5, 7, 4}, {2, 1, 128, 9}, {3, 37, 389, 11}};

static void check_embedding(void *rung, const sizes s) {
    const int64_t B = s[0], T = s[1], C = s[2], V = s[3];
    float *words = array(V * C, 1), *positions = array(T * C, 1), *out = array(B * T * C, NAN);
    const int32_t *tokens = numbers_below(V, B * T);
    ((typeof(embedding_gather) *)rung)(out, tokens, words, positions, B, T, C, now.threads);
    FOR(b, B) FOR(t, T) FOR(i, C) expect(*out++, words[tokens[b * T + t] * C + i] + positions[t * C + i], 0);
}

static void check_embedding_backward(void *rung, const sizes s) {
    const int64_t B = s[0], T = s[1], C = s[2], V = s[3];
    float *dwords = array(V * C, 1), *dpositions = array(T * C, 1), *dout = array(B * T * C, 1);
    const int32_t *tokens = numbers_below(V, B * T);
    double *words = zeros(V * C), *positions = zeros(T * C);
    FOR(i, V * C) words[i] = dwords[i];
    FOR(i, T * C) positions[i] = dpositions[i];
    ((typeof(embedding_backward) *)rung)(dwords, dpositions, dout, tokens, B, T, C, now.threads);
    FOR(b, B) FOR(t, T) FOR(i, C) words[tokens[b * T + t] * C + i] += *dout, positions[t * C + i] += *dout++;
    FOR(i, V * C) expect(dwords[i], words[i], 1e-5);
    FOR(i, T * C) expect(dpositions[i], positions[i], 1e-6);
}

// ---- Ops on rows: R, C, and a variant ----

int layernorm_backward(float *, float *, float *, const float *, const float *, const float *, const float *, int64_t,
                       int64_t, float, int);
void bias_backward(float *, const float *, int64_t, int64_t, int);
void gelu_backward(float *, const float *, const float *, int64_t, int, int);
void residual_add(float *, const float *, const float *, int64_t, int);
void cross_entropy_fused(float *, float *, const int32_t *, int64_t, int64_t, float, int);
void squared_norm_parts(float *, const float *, int64_t, int);
void adamw_fused(float *, float *, float *, const float *, int64_t, float, float, float, float, float, float, int64_t,
                 int);

static const sizes ROWS[] = {
    {1, 1, 0}, {3, 3, 1}, {2, 16, 2}, {5, 17, 0}, {3, 384, 1}, {7, 95, 2}, {261, 129, 1}, {9, 4113, 2},
};
static const sizes LONG_SUMS[] = {{1, 1}, {1, 4095}, {1, 4096}, {3, 16387}, {32, 16384}, {1, 32 * 16384 - 1}};

// The variants: no skip, a skip of its own, and one that is dx.
static void check_layernorm_backward(void *rung, const sizes s) {
    const int64_t R = s[0], C = s[1];
    float *x = array(R * C, 2), *dy = array(R * C, 1), *weight = array(C, 1), *skip = array(R * C, !!s[2]);
    float *dx = s[2] == 2 ? copy(skip, R * C) : array(R * C, NAN), *dweight = array(C, 1), *dbias = array(C, 1);
    double *weights = zeros(C), *biases = zeros(C);
    FOR(i, C) x[i] += 5, weights[i] = dweight[i], biases[i] = dbias[i];  // a mean far from zero
    const float *round = s[2] == 2 ? dx : s[2] ? skip : NULL;
    typeof(layernorm_backward) *backward = rung;
    if (failed(backward(dx, dweight, dbias, dy, x, weight, round, R, C, 1e-2f, now.threads))) return;
    for (int64_t row = 0; row < R; row++, x += C, dy += C, dx += C, skip += C) {
        double mean = 0, variance = 1e-2, dmean = 0, dvariance = 0;
        FOR(i, C) mean += (double)x[i] / C;
        FOR(i, C) variance += (x[i] - mean) * (x[i] - mean) / C;
        const double deviation = sqrt(variance);
        FOR(i, C) {
            dmean -= (double)dy[i] * weight[i] / deviation;
            dvariance -= (double)dy[i] * weight[i] * (x[i] - mean) / (2 * variance * deviation);
            weights[i] += dy[i] * (x[i] - mean) / deviation, biases[i] += dy[i];
        }
        FOR(i, C) {
            const double through_moments = (dmean + 2 * (x[i] - mean) * dvariance) / C;
            expect(dx[i], (double)dy[i] * weight[i] / deviation + through_moments + skip[i], 1e-5);
        }
    }
    FOR(i, C) expect(dweight[i], weights[i], 1e-6 * (R + 4)), expect(dbias[i], biases[i], 1e-6 * R);
}

static void check_bias_backward(void *rung, const sizes s) {
    const int64_t R = s[0], C = s[1];
    float *dy = array(R * C, 1), *dbias = array(C, 1), *old = copy(dbias, C);
    ((typeof(bias_backward) *)rung)(dbias, dy, R, C, now.threads);
    FOR(i, C) {
        double sum = old[i];
        FOR(row, R) sum += dy[row * C + i];
        expect(dbias[i], sum, 2e-7 * R);
    }
}

static double gelu_slope(double x, bool tanh_form) {
    if (!tanh_form) return (1 + erf(x / sqrt(2))) / 2 + x * exp(-x * x / 2) / sqrt(2 * M_PI);
    const double t = tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
    return (1 + t) / 2 + x * (1 - t * t) * sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x) / 2;
}

static void check_gelu_backward(void *rung, const sizes s) {
    const int64_t count = s[0] * s[1];
    float *x = array(count, 12), *dy = array(count, 1);
    if (count > 9) x[1] = NAN, x[2] = 0, x[4] = 1e30f, x[count - 1] = -1e30f;
    FOR(tanh_form, 2) {
        float *dx = s[2] ? copy(dy, count) : array(count, NAN);
        ((typeof(gelu_backward) *)rung)(dx, s[2] ? dx : dy, x, count, tanh_form, now.threads);
        FOR(i, count) expect(dx[i], dy[i] * gelu_slope(x[i], tanh_form), 5e-6);
    }
}

static void check_residual(void *rung, const sizes s) {
    const int64_t count = s[0] * s[1];
    float *x = array(count, 1), *y = array(count, 1), *out = array(count, NAN);
    ((typeof(residual_add) *)rung)(out, x, y, count, now.threads);
    FOR(i, count) expect(out[i], x[i] + y[i], 0);
}

static void check_cross_entropy(void *rung, const sizes s) {
    const int64_t R = s[0], V = s[1];
    float *logits = array(R * V, s[2] == 1 ? 200 : 9), *losses = array(R, NAN);  // e^200 is beyond a float
    int32_t *targets = numbers_below(V, R);
    if (R > 2) targets[1] = -1, logits[V] = NAN;
    if (R > 4) logits[3 * V - 1] = NAN, logits[3 * V + (targets[3] + 1) % V] = -INFINITY;
    const float *x = copy(logits, R * V);
    ((typeof(cross_entropy_fused) *)rung)(losses, logits, targets, R, V, 0.25f, now.threads);
    for (int64_t row = 0; row < R; row++, x += V, logits += V) {
        const bool counts = targets[row] >= 0;
        double total = 0;
        FOR(i, V) total += exp(x[i]);
        const double loss = counts ? log(total) - x[targets[row]] : 0;
        expect(losses[row], loss, 1e-6 + 2e-7 * loss);
        FOR(i, V) expect(logits[i], counts ? 0.25 * (exp(x[i]) / total - (i == targets[row])) : 0, 3e-7);
    }
}

static void check_squared_norm(void *rung, const sizes s) {
    const int64_t count = s[0] * s[1];
    float *x = array(count, 1), *out = array(1, NAN);
    x[0] = x[count - 1] = 3;  // large enough to be missed
    ((typeof(squared_norm_parts) *)rung)(out, x, count, now.threads);
    double sum = 0;
    FOR(i, count) sum += (double)x[i] * x[i];
    expect(*out, sum, 1e-6 * sum);
}

static void check_adamw(void *rung, const sizes s) {
    const int64_t count = s[0] * s[1], step = 1 + s[2] * s[2] * s[0];
    const float scale = 0.5f, rate = 0.1f, beta1 = 0.9f, beta2 = 0.95f, eps = 1e-3f, decay = 0.3f;
    float *weights = array(count, 1), *means = array(count, step > 1), *squares = array(count, step > 1);
    float *g = array(count, 1);
    FOR(i, count) squares[i] = squares[i] * squares[i] + means[i] * means[i];
    if (count > 9) g[1] = NAN, g[2] = means[2] = squares[2] = 0;
    const float *w = copy(weights, count), *m = copy(means, count), *v = copy(squares, count);
    typeof(adamw_fused) *update = rung;
    update(weights, means, squares, g, count, scale, rate, beta1, beta2, eps, decay, step, now.threads);
    FOR(i, count) {
        const double gradient = (double)g[i] * scale, mean = (double)beta1 * m[i] + (1.0 - beta1) * gradient;
        const double square = (double)beta2 * v[i] + (1.0 - beta2) * gradient * gradient;
        const double change = mean / (1 - pow(beta1, step)) / (sqrt(square / (1 - pow(beta2, step))) + eps);
        expect(means[i], mean, 2e-7), expect(squares[i], square, 4e-7);
        expect(weights[i], w[i] - rate * (decay * w[i] + change), 5e-7);
    }
}

const struct rung TRAINING_RUNGS[] = {
    RUNG(embedding, gather, LOOKUPS),
    KERNEL(embedding_backward, LOOKUPS),
    KERNEL(layernorm_backward, ROWS, .starved = true),
    KERNEL(bias_backward, ROWS),
    KERNEL(gelu_backward, ROWS),
    RUNG(residual, add, ROWS),
    RUNG(cross_entropy, fused, ROWS),
    RUNG(squared_norm, parts, LONG_SUMS),
    RUNG(adamw, fused, ROWS),
    {0},
};
