// The forward ops that stream through their input.
#include "check.h"

// ---- Ops on rows: R, C ----

typedef void unary(float *, const float *, int64_t, int64_t, int);
typedef void plain_layernorm(float *, const float *, const float *, const float *, int64_t, int64_t, int);
unary softmax_three_pass, softmax_online, softmax_vectorised;
unary gelu_scalar, gelu_vectorised, gelu_tanh_scalar_tanh, gelu_tanh_vectorised;
plain_layernorm layernorm_scalar, layernorm_vectorised;
void layernorm_fused(float *, const float *, const float *, const float *, int64_t, int64_t, float, int);
void rmsnorm_fused(float *, const float *, const float *, int64_t, int64_t, float, int);
void gelu_fused(float *, const float *, int64_t, int, int);
void add_relu_separate(float *, const float *, const float *, int64_t, int64_t, int);
void add_relu_streaming(float *, const float *, const float *, int64_t, int);

static const sizes ROWS[] = {{1, 1}, {3, 3}, {2, 16}, {5, 17}, {3, 64}, {7, 95}, {131, 129}, {3, 4113}};
static const sizes SUMS[] = {{1, 1}, {3, 3}, {2, 16}, {7, 95}, {131, 129}, {3, 4113}, {1, 5, 1}};

static void check_softmax(void *rung, const sizes s) {
    const int64_t R = s[0], C = s[1];
    float *x = array(R * C, 20), *y = array(R * C, NAN);
    FOR(i, C / 2) x[i] = -INFINITY;
    if (R > 2) x[2 * C - 1] = NAN;
    ((unary *)rung)(y, x, R, C, now.threads);
    FOR(row, R) {
        double total = 0;
        FOR(i, C) total += exp(x[row * C + i]);
        FOR(i, C) expect(y[row * C + i], exp(x[row * C + i]) / total, 1e-5 * exp(x[row * C + i]) / total);
    }
}

static void check_layernorm(void *rung, const sizes s) {
    const int64_t R = s[0], C = s[1];
    float *x = array(R * C, 2), *weight = array(C, 1), *bias = array(C, 1), *y = array(R * C, NAN);
    FOR(i, C) x[i] += 5;  // a mean far from zero
    if (rung == layernorm_fused) layernorm_fused(y, x, weight, bias, R, C, 1e-5f, now.threads);
    else ((plain_layernorm *)rung)(y, x, weight, bias, R, C, now.threads);
    for (int64_t row = 0; row < R; row++, x += C, y += C) {
        double mean = 0, variance = 0;
        FOR(i, C) mean += (double)x[i] / C;
        FOR(i, C) variance += (x[i] - mean) * (x[i] - mean) / C;
        FOR(i, C) expect(y[i], (x[i] - mean) / sqrt(variance + 1e-5) * weight[i] + bias[i], 1e-5);
    }
}

static void check_rmsnorm(void *rung, const sizes s) {
    const int64_t R = s[0], C = s[1];
    float *x = array(R * C, 2), *weight = array(C, 1), *y = array(R * C, NAN);
    ((typeof(rmsnorm_fused) *)rung)(y, x, weight, R, C, 1e-2f, now.threads);
    for (int64_t row = 0; row < R; row++, x += C, y += C) {
        double mean_square = 0;
        FOR(i, C) mean_square += (double)x[i] * x[i] / C;
        FOR(i, C) expect(y[i], x[i] / sqrt(mean_square + 1e-2) * weight[i], 2e-6);
    }
}

static void gelu_erf_fused(float *y, const float *x, int64_t R, int64_t C, int n) { gelu_fused(y, x, R * C, 0, n); }
static void gelu_tanh_fused(float *y, const float *x, int64_t R, int64_t C, int n) { gelu_fused(y, x, R * C, 1, n); }

static void check_gelu(void *rung, const sizes s) {
    const int64_t count = s[0] * s[1];
    float *x = array(count, 12), *y = array(count, NAN);
    if (count > 9) x[1] = NAN, x[4] = 1e30f, x[count - 1] = -1e30f;
    ((unary *)rung)(y, x, s[0], s[1], now.threads);
    FOR(i, count) {
        const double t = x[i], inner = sqrt(2 / M_PI) * (t + 0.044715 * t * t * t);
        expect(y[i], t * (1 + (strstr(now.rung, "tanh") ? tanh(inner) : erf(t / sqrt(2)))) / 2, 2e-6);
    }
}

static void check_add_relu(void *rung, const sizes s) {
    const int64_t count = s[0] * s[1] + s[2] * STREAMED_FLOATS;
    float *x = array(count, 1), *y = array(count, 1), *out = array(count, NAN);
    x[count / 2] = NAN;
    if (rung == add_relu_streaming) add_relu_streaming(out, x, y, count, now.threads);
    else add_relu_separate(out, x, y, s[0], s[1], now.threads);
    FOR(i, count) expect(out[i], x[i] + y[i] < 0 ? 0 : x[i] + y[i], 0);
}

// ---- rotary: B, T, H, D, and whether the batch shares its tables ----

void rotary_fused(float *, const float *, const float *, const float *, int64_t, int64_t, int64_t, int64_t, int);

static const sizes TURNS[] = {{1, 1, 1, 2}, {2, 3, 2, 6, 1}, {3, 1, 9, 64}, {2, 5, 1, 70}, {3, 67, 4, 130, 1}};

static void check_rotary(void *rung, const sizes s) {
    const int64_t B = s[0], T = s[1], H = s[2], D = s[3], positions = s[4] ? T : B * T;
    float *x = array(B * T * H * D, 1), *y = array(B * T * H * D, NAN);
    float *cosines = array(positions * D, 1), *sines = array(positions * D, 1);
    ((typeof(rotary_fused) *)rung)(y, x, cosines, sines, B * T, positions, H, D, now.threads);
    FOR(b, B) FOR(t, T) FOR(h, H) FOR(d, D) {
        const int64_t at = ((b * T + t) * H + h) * D + d, angle = ((s[4] ? 0 : b * T) + t) * D + d;
        const double partner = d < D / 2 ? -x[at + D / 2] : x[at - D / 2];
        expect(y[at], (double)x[at] * cosines[angle] + partner * sines[angle], 3e-7);
    }
}

// ---- maxpool: planes, H, W, size ----

void maxpool_separate(float *, const float *, int64_t, int64_t, int64_t, int);
void maxpool_streaming(float *, const float *, int64_t, int64_t, int64_t, int64_t, int);

static const sizes IMAGES[] = {
    {1, 1, 1, 1}, {2, 3, 17, 1}, {3, 5, 7, 2}, {2, 4, 32, 2}, {3, 67, 131, 2},
    {2, 6, 51, 3}, {2, 9, 68, 4}, {1, 14, 119, 7}, {1, 64, 1024, 64}, {1, 65, 261, 65},
};

static void check_maxpool(void *rung, const sizes s) {
    const int64_t planes = s[0], H = s[1], W = s[2], S = s[3], rows = H / S, columns = W / S;
    float *x = array(planes * H * W, 1), *y = array(planes * rows * columns, 9);
    FOR(i, planes * H * W / 50 / S / S) x[(int64_t)(fabs(uniform()) * (planes * H * W - 1))] = NAN;
    if (rung == maxpool_streaming) maxpool_streaming(y, x, planes, H, W, S, now.threads);
    else FOR(plane, planes) maxpool_separate(y + plane * rows * columns, x + plane * H * W, H, W, S, now.threads);
    FOR(plane, planes) FOR(i, rows) FOR(j, columns) {
        double best = -INFINITY;
        FOR(down, S) FOR(across, S) {
            const double value = x[(plane * H + i * S + down) * W + j * S + across];
            if (value > best || isnan(value)) best = value;
        }
        expect(*y++, best, 0);
    }
}

const struct rung ROW_RUNGS[] = {
    RUNG(softmax, three_pass, ROWS),
    RUNG(softmax, online, ROWS),
    RUNG(softmax, vectorised, ROWS),
    RUNG(layernorm, scalar, ROWS),
    RUNG(layernorm, vectorised, ROWS),
    RUNG(layernorm, fused, ROWS),
    RUNG(gelu, scalar, ROWS),
    RUNG(gelu, vectorised, ROWS),
    RUNG(gelu, erf_fused, ROWS),
    RUNG(gelu, tanh_scalar_tanh, ROWS),
    RUNG(gelu, tanh_vectorised, ROWS),
    RUNG(gelu, tanh_fused, ROWS),
    RUNG(add_relu, separate, ROWS),
    RUNG(add_relu, streaming, SUMS),
    RUNG(maxpool, separate, IMAGES),
    RUNG(maxpool, streaming, IMAGES),
    RUNG(rmsnorm, fused, ROWS),
    RUNG(rotary, fused, TURNS),
    {0},
};
