// Checks every rung against plain loops in double. It prints the vector width, then each rung that passed.
// Each array is a heap block of exactly its size, so that the address sanitizer sees a step past either end.
// The build renames each rung's function to op_rung, which lets one program hold them all.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "simd.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define FOR(i, end) for (int64_t i = 0; i < (end); i++)
typedef int64_t sizes[8];

// ---- Arrays and verdicts ----

static struct {
    const char *rung;
    const int64_t *sizes;
    int threads, blocks;
    void *block[16];
} now;

static void *allocate(int64_t bytes) { return now.block[now.blocks++] = malloc(bytes); }

static float uniform(void) {
    static uint32_t state = 1;
    return (int32_t)(state = state * 1664525 + 1013904223) * 0x1p-31f;
}

static float *array(int64_t count, float spread) {  // a spread of NaN marks an output as not yet written
    float *x = allocate(count * sizeof(float));
    FOR(i, count) x[i] = uniform() * spread;
    return x;
}

static void expect(double got, double want, double tolerance) {
    if (got == want || fabs(got - want) <= tolerance || (isnan(got) && isnan(want))) return;
    fprintf(stderr, "%s gave %.9g for %.9g on %d threads, at the sizes", now.rung, got, want, now.threads);
    FOR(i, 8) fprintf(stderr, " %lld", (long long)now.sizes[i]);
    exit(1);
}

// ---- matmul: M, K, N, and whether A and B are transposed ----

typedef void plain_matmul(float *, const float *, const float *, int64_t, int64_t, int64_t, int);
plain_matmul matmul_naive, matmul_tiled, matmul_threaded, matmul_register_tile;
int matmul_packed(float *, const float *, int64_t, int64_t, const float *, int64_t, int64_t, int64_t, int64_t, int64_t,
                  int);

static const sizes SMALL_PRODUCTS[] = {{1, 1, 1}, {2, 3, 5}, {5, 9, 64}, {33, 131, 70}, {9, 65, 259}, {16, 8, 128}};
static const sizes PRODUCTS[] = {
    {1, 1, 1}, {2, 3, 5, 1, 1}, {3, 17, 64}, {4, 40, 65, 0, 1}, {5, 7, 129, 1, 0},
    {6, 64, 64, 1, 1}, {13, 521, 67}, {19, 1031, 17, 1}, {7, 523, 70, 0, 1}, {7, 33, 391},
    {67, 35, 131, 1, 1}, {2051, 9, 3}, {2051, 5, 17, 1}, {2, 9, 4103}, {25, 12, 1030, 0, 1},
};

static void check_matmul(void *rung, const sizes s) {
    const int64_t M = s[0], K = s[1], N = s[2];
    const int64_t a_row = s[3] ? 1 : K, a_column = s[3] ? M : 1, b_row = s[4] ? 1 : N, b_column = s[4] ? K : 1;
    float *a = array(M * K, 1), *b = array(K * N, 1), *c = array(M * N, NAN);
    if (rung != matmul_packed) ((plain_matmul *)rung)(c, a, b, M, K, N, now.threads);
    else expect(matmul_packed(c, a, a_row, a_column, b, b_row, b_column, M, K, N, now.threads), 0, 0);
    FOR(i, M) FOR(j, N) {
        double sum = 0;
        FOR(k, K) sum += (double)a[i * a_row + k * a_column] * b[k * b_row + j * b_column];
        expect(c[i * N + j], sum, 2e-7 * K);
    }
}

// ---- linear: M, K, N, and whether the bias is left out ----

typedef int packed_linear(float *, const float *, const void *, const float *, const float *, int64_t, int64_t, int64_t,
                          int);
packed_linear linear_fp32, linear_bf16, linear_int8;
void linear_naive(float *, const float *, const float *, const float *, int64_t, int64_t, int64_t, int);
int64_t panel_columns_fp32(void);

static const sizes LAYERS[] = {
    {1, 1, 1}, {1, 131, 321}, {2, 67, 193, 1}, {3, 9, 130}, {4, 33, 64}, {5, 8, 65, 1}, {6, 3, 7},
    {7, 773, 67}, {13, 41, 129}, {9, 1543, 5, 1}, {25, 90, 128, 1}, {347, 9, 3},
};

static void check_linear(void *rung, const sizes s) {
    const int64_t M = s[0], K = s[1], N = s[2], NR = panel_columns_fp32(), padded = ceil_div(N, NR) * NR;
    const int width = rung == linear_int8 ? 1 : rung == linear_bf16 ? 2 : 4;
    float *x = array(M * K, 1), *w = array(N * K, 127), *y = array(M * N, NAN);
    float *bias = s[3] && rung != linear_naive ? NULL : array(N, 9), *scales = width == 1 ? array(padded, 1) : NULL;
    char *panels = memset(allocate(padded * K * width), 0, padded * K * width);
    FOR(j, N) FOR(k, K) {
        const int8_t whole = (int8_t)w[j * K + k];  // which every format holds exactly
        w[j * K + k] = whole;
        const void *bytes = width == 1 ? (const char *)&whole : (const char *)&w[j * K + k] + 4 - width;
        memcpy(panels + ((j / NR * K + k) * NR + j % NR) * width, bytes, width);
    }
    if (rung == linear_naive) linear_naive(y, x, w, bias, M, K, N, now.threads);
    else expect(((packed_linear *)rung)(y, x, panels, scales, bias, M, K, N, now.threads), 0, 0);
    FOR(i, M) FOR(j, N) {
        double sum = 0;
        FOR(k, K) sum += (double)x[i * K + k] * w[j * K + k];
        expect(y[i * N + j], sum * (scales ? scales[j] : 1) + (bias ? bias[j] : 0), 127 * 2e-7 * K);
    }
}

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
#ifdef X86  // elsewhere a store past the cache is an ordinary one
static const sizes SUMS[] = {{1, 1}, {3, 3}, {2, 16}, {7, 95}, {131, 129}, {1, UNCACHED_FLOATS + 5}};
#else
#define SUMS ROWS
#endif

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
    const int64_t count = s[0] * s[1];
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

// ---- Running them ----

#define RUNG(op, rung, shapes) {#op "_" #rung, check_##op, op##_##rung, shapes, COUNT(shapes)}

static const struct rung {
    const char *name;
    void (*check)(void *, const sizes);
    void *function;
    const sizes *shapes;
    int count;
} RUNGS[] = {
    RUNG(matmul, naive, SMALL_PRODUCTS),    RUNG(matmul, tiled, SMALL_PRODUCTS),
    RUNG(matmul, threaded, SMALL_PRODUCTS), RUNG(matmul, register_tile, SMALL_PRODUCTS),
    RUNG(matmul, packed, PRODUCTS),         RUNG(linear, naive, SMALL_PRODUCTS),
    RUNG(linear, fp32, LAYERS),             RUNG(linear, bf16, LAYERS),
    RUNG(linear, int8, LAYERS),             RUNG(attention, stored_scores, SQUARE_HEADS),
    RUNG(attention, flash, HEADS),          RUNG(softmax, three_pass, ROWS),
    RUNG(softmax, online, ROWS),            RUNG(softmax, vectorised, ROWS),
    RUNG(layernorm, scalar, ROWS),          RUNG(layernorm, vectorised, ROWS),
    RUNG(layernorm, fused, ROWS),           RUNG(gelu, scalar, ROWS),
    RUNG(gelu, vectorised, ROWS),           RUNG(gelu, erf_fused, ROWS),
    RUNG(gelu, tanh_scalar_tanh, ROWS),     RUNG(gelu, tanh_vectorised, ROWS),
    RUNG(gelu, tanh_fused, ROWS),           RUNG(add_relu, separate, ROWS),
    RUNG(add_relu, streaming, SUMS),        RUNG(maxpool, separate, IMAGES),
    RUNG(maxpool, streaming, IMAGES),       RUNG(rmsnorm, fused, ROWS),
    RUNG(rotary, fused, TURNS),
};

static void *run_case(void *argument) {
    const struct rung *rung = argument;
    rung->check(rung->function, now.sizes);
    while (now.blocks) free(now.block[--now.blocks]);
    return NULL;
}

int main(void) {
    printf("%d\n", VECTOR_BYTES);
    for (const struct rung *rung = RUNGS; rung < RUNGS + COUNT(RUNGS); rung++) {
        FOR(i, rung->count) {
            for (now.threads = 1; now.threads <= 3; now.threads += 2) {
                now.rung = rung->name, now.sizes = rung->shapes[i];
                pthread_t thread;  // a new one has no scratch memory left over from a larger case
                if (pthread_create(&thread, NULL, run_case, (void *)rung) || pthread_join(thread, NULL)) return 2;
            }
        }
        puts(rung->name);
    }
    return 0;
}
