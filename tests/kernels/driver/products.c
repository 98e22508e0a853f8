// Matmul and the linear layers.
#include "check.h"

// At an odd address, as a checkpoint's file may leave it.
static char *misaligned(const float *x, int64_t count) {
    return memcpy((char *)allocate(count * sizeof(float) + 1) + 1, x, count * sizeof(float));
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

// ---- matmul_plus: M, K, N, whether A and B are transposed, what is added, and the threads if there are several ----

int matmul_plus(float *, const float *, int64_t, int64_t, const void *, int64_t, int64_t, const void *, int, int64_t,
                int64_t, int64_t, int);

enum { BIAS = 1, OLD_C = 2 };
static const sizes SHARED_PRODUCTS[] = {
    {1, 1, 1, 0, 0, BIAS | OLD_C, 2},
    {7, 9, 70, 1, 1, BIAS, 2},
    {7, 777, 67, 0, 0, BIAS, 2},           // three blocks down, and the bias goes in once
    {3, 391, 601, 0, 1, BIAS | OLD_C, 2},  // several across and down
    {7, 385, 197, 1, 0, OLD_C, 2},         // the last part's last block is empty, with narrow tiles
    {2, 389, 517, 0, 0, BIAS, 2},          // and with wide ones
    {3, 901, 99, 0, 1, BIAS, 16},          // whole parts are empty, to the right of C
    {9, 3701, 8, 1, 0, OLD_C, 4},          // and below it
    {135, 33, 67, 1, 1, BIAS | OLD_C, 6},  // parts both across and down
    {4099, 8, 9, 0, 0, BIAS, 2},           // each thread has two parts, one above the other
    {2, 17, 8201, 0, 0, OLD_C, 2},         // or side by side
};

static void check_matmul_plus(void *rung, const sizes s) {
    const int64_t M = s[0], K = s[1], N = s[2];
    const int64_t a_row = s[3] ? 1 : K, a_column = s[3] ? M : 1, b_row = s[4] ? 1 : N, b_column = s[4] ? K : 1;
    const bool add = s[5] & OLD_C;
    float *a = array(M * K, 1), *b = array(K * N, 1), *bias = s[5] & BIAS ? array(N, 9) : NULL;
    float *c = array(M * N, add ? 9 : NAN), *old = copy(c, M * N);
    if (now.threads > 1) now.threads = s[6];
    typeof(matmul_plus) *multiply = rung;
    const void *odd_b = misaligned(b, K * N), *odd_bias = bias ? misaligned(bias, N) : NULL;
    if (failed(multiply(c, a, a_row, a_column, odd_b, b_row, b_column, odd_bias, add, M, K, N, now.threads))) return;
    FOR(i, M) FOR(j, N) {
        double sum = (bias ? bias[j] : 0.0) + (add ? old[i * N + j] : 0.0);
        FOR(k, K) sum += (double)a[i * a_row + k * a_column] * b[k * b_row + j * b_column];
        expect(c[i * N + j], sum, 2e-7 * K + 5e-6);
    }
}

// ---- linear: M, K, N, and whether the bias is left out ----

typedef int packed_linear(float *, const float *, const void *, const float *, const float *, int64_t, int64_t, int64_t,
                          int);
packed_linear linear_fp32, linear_bf16, linear_fp16, linear_int8, linear_int4;
void int4_levels(int8_t *), round_to_int4(uint8_t *, const float *, const float *, int64_t, int64_t, int);
void linear_naive(float *, const float *, const float *, const float *, int64_t, int64_t, int64_t, int);
int64_t panel_columns_fp32(void);

static const sizes LAYERS[] = {
    {1, 1, 1}, {1, 131, 321}, {2, 67, 193, 1}, {3, 9, 130}, {4, 33, 64}, {5, 8, 65, 1}, {6, 3, 7},
    {7, 773, 67}, {13, 41, 129}, {14, 1543, 70}, {9, 1543, 5, 1}, {2, 1543, 5}, {25, 90, 128, 1}, {347, 9, 3},
};

// By the layout that int4.c describes.
static float int4_at(const uint8_t *panels, int64_t NR, int64_t groups, int64_t j, int64_t k) {
    int8_t levels[16];
    int4_levels(levels);
    const uint8_t *group = panels + (j / NR * groups + k / 16) * NR * 9;
    const uint8_t byte = group[(k / 8 % 2 * NR + j % NR) * 4 + k % 2 * 2 + k / 2 % 2];
    return levels[k / 4 % 2 ? byte >> 4 : byte & 15] * group[NR * 8 + j % NR];
}

static uint16_t whole_fp16(int8_t whole) {
    int exponent;
    const float fraction = frexpf(fabsf((float)whole), &exponent);
    return whole ? (whole < 0) << 15 | (exponent + 14) << 10 | ((int)(fraction * 2048) & 1023) : 0;
}

static void check_linear(void *rung, const sizes s) {
    const int64_t M = s[0], K = s[1], N = s[2], NR = panel_columns_fp32(), padded = ceil_div(N, NR) * NR;
    const bool integer = rung == linear_int8 || rung == linear_int4;
    const int width = integer ? 1 : rung == linear_bf16 || rung == linear_fp16 ? 2 : 4;
    const int64_t depth = integer ? ceil_div(K, 16) * 16 : K,
        bytes = padded * depth * (rung == linear_int4 ? 9 : 16 * width) / 16;
    float *x = array(M * K, 1), *w = array(padded * depth, 127), *y = array(M * N, NAN);
    float *bias = s[3] && rung != linear_naive ? NULL : array(N, 9), *scales = integer ? array(padded, 1) : NULL;
    char *panels = memset(allocate(bytes), 0, bytes);
    if (rung == linear_int4) {
        FOR(j, padded) scales[j] = 127.f / 4699;
        round_to_int4((uint8_t *)panels, w, scales, padded / NR, depth, now.threads);
    }
    FOR(j, N) FOR(k, K) {
        float *weight = w + j * depth + k;
        const int8_t whole = (int8_t)*weight;  // which every other format holds exactly
        const uint16_t half = whole_fp16(whole);
        if (rung == linear_int4) expect(int4_at((uint8_t *)panels, NR, depth / 16, j, k) * scales[j], *weight, 16);
        *weight = rung == linear_int4 ? int4_at((uint8_t *)panels, NR, depth / 16, j, k) : whole;
        const void *from = rung == linear_fp16 ? (const char *)&half : (const char *)weight + 4 - width;
        if (rung == linear_int8) panels[((j / NR * depth + k) / 2 * NR + j % NR) * 2 + k % 2] = whole;
        if (!integer) memcpy(panels + ((j / NR * K + k) * NR + j % NR) * width, from, width);
    }
    if (rung == linear_naive) linear_naive(y, x, w, bias, M, K, N, now.threads);
    else if (failed(((packed_linear *)rung)(y, x, panels, scales, bias, M, K, N, now.threads))) return;
    // Integer products round x, to about 2^-15 of its largest value for int8 and 2^-11 for int4.
    const double rounding = rung == linear_int4 ? 127 * 1e-3 * sqrt(K) : integer ? 127 * 3e-5 * sqrt(K) : 0;
    FOR(i, M) FOR(j, N) {
        double sum = 0;
        FOR(k, K) sum += (double)x[i * K + k] * w[j * depth + k];
        expect(y[i * N + j], sum * (scales ? scales[j] : 1) + (bias ? bias[j] : 0), 127 * 2e-7 * K + rounding);
    }
}

// ---- conv: N, C, H, W, F, S ----

typedef int convolution(float *, const float *, const float *, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t,
                        int);
convolution conv_naive, conv_vectorised, conv_direct, conv_winograd;

static const sizes IMAGES[] = {{1, 1, 1, 1, 1, 1}, {2, 3, 9, 21, 5, 4}, {1, 80, 5, 6, 67, 3}, {2, 16, 13, 14, 3, 3}};

static void check_conv(void *rung, const sizes s) {
    const int64_t N = s[0], C = s[1], H = s[2], W = s[3], F = s[4], S = s[5], height = H - S + 1, width = W - S + 1;
    float *x = array(N * C * H * W, 1), *w = array(F * C * S * S, 1), *y = array(N * F * height * width, NAN);
    ((convolution *)rung)(y, x, w, N, C, H, W, F, S, now.threads);
    FOR(n, N) FOR(f, F) FOR(i, height) FOR(j, width) {
        double sum = 0;
        FOR(c, C) FOR(u, S) FOR(v, S)
            sum += x[((n * C + c) * H + i + u) * W + j + v] * w[((f * C + c) * S + u) * S + v];
        expect(*y++, sum, 2e-7 * C * S * S + 5e-6);
    }
}

// ---- linear_streamed: M, K, N, whether W is [in, out], the padding after its rows, and the threads if several ----

int linear_streamed(float *, const float *, const void *, int64_t, int64_t, int64_t, const void *, int64_t, int64_t,
                    int64_t, int);

static const sizes STREAMED_LAYERS[] = {
    {1, 1, 1, 0, 0, 2},    {1, 131, 322, 0, 3, 2}, {2, 67, 193, 0, 0, 2}, {3, 1031, 50, 0, 0, 2}, {4, 16, 2, 0, 1, 2},
    {5, 47, 65, 0, 0, 2},  {13, 520, 67, 0, 0, 5}, {17, 801, 35, 0, 3, 2}, {1, 3, 7, 1, 0, 2},    {1, 263, 131, 1, 5, 2},
    {18, 815, 170, 1, 0, 3},  // blocks become panels, which takes scratch memory
    {2, 9, 8263, 1, 0, 2}, {3, 259, 130, 1, 0, 9},
    {5, 33, 64, 1, 0, 2},  {6, 8, 129, 1, 1, 2},   {13, 41, 67, 1, 0, 2}, {2, 2, 300, 1, 0, 2},   {7, 1, 1, 1, 1, 2},
    {3, 600, 64, 1, 0, 16},
};

static void check_linear_streamed(void *rung, const sizes s) {
    const int64_t M = s[0], K = s[1], N = s[2], w_out = s[3] ? 1 : K + s[4], w_in = s[3] ? N + s[4] : 1;
    const int64_t span = (N - 1) * w_out + (K - 1) * w_in + 1;
    float *x = array(M * K, 1), *w = array(span, 1), *bias = K % 2 ? array(N, 9) : NULL, *y = array(M * N, NAN);
    if (now.threads > 1) now.threads = s[5];
    typeof(linear_streamed) *multiply = rung;
    const void *odd_w = misaligned(w, span), *odd_bias = bias ? misaligned(bias, N) : NULL;
    if (failed(multiply(y, x, odd_w, 0, w_out, w_in, odd_bias, M, K, N, now.threads))) return;
    FOR(i, M) FOR(j, N) {
        double sum = bias ? bias[j] : 0;
        FOR(k, K) sum += (double)x[i * K + k] * w[j * w_out + k * w_in];
        expect(y[i * N + j], sum, 2e-7 * K + 5e-6);
    }
}

const struct rung PRODUCT_RUNGS[] = {
    RUNG(matmul, naive, SMALL_PRODUCTS),
    RUNG(matmul, tiled, SMALL_PRODUCTS),
    RUNG(matmul, threaded, SMALL_PRODUCTS),
    RUNG(matmul, register_tile, SMALL_PRODUCTS),
    RUNG(matmul, packed, PRODUCTS),
    RUNG(linear, naive, SMALL_PRODUCTS),
    RUNG(linear, fp32, LAYERS),
    RUNG(linear, bf16, LAYERS),
    RUNG(linear, fp16, LAYERS),
    RUNG(linear, int8, LAYERS),
    RUNG(linear, int4, LAYERS),
    RUNG(conv, naive, IMAGES),
    RUNG(conv, vectorised, IMAGES),
    RUNG(conv, direct, IMAGES),
    RUNG(conv, winograd, IMAGES),
    KERNEL(linear_streamed, STREAMED_LAYERS, .starved = true),
    KERNEL(matmul_plus, SHARED_PRODUCTS, .starved = true),
    {0},
};
