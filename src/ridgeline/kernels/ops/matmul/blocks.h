// Cache blocking, for the rungs "tiled" and "threaded".
#include "simd.h"

enum { MC = 32, KC = 64, NC = 256 };  // a block of B is 64 KB: it stays in cache for all MC rows

// Up to MC rows of C. The innermost loop runs along rows, so it uses whole cache lines, and the compiler
// vectorises it. But each multiply-add still costs two loads and a store.
static void multiply_rows(float *restrict c, const float *a, const float *b, int64_t rows, int64_t K, int64_t N) {
    memset(c, 0, rows * N * sizeof(float));
    for (int64_t left = 0; left < N; left += NC)
        for (int64_t top = 0; top < K; top += KC) {
            const int64_t right = least(left + NC, N), bottom = least(top + KC, K);
            for (int64_t i = 0; i < rows; i++)
                for (int64_t k = top; k < bottom; k++)
                    for (int64_t j = left; j < right; j++) c[i * N + j] += a[i * K + k] * b[k * N + j];
        }
}
