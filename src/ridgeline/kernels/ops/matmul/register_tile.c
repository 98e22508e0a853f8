// Rung "register tile": keeps an MR x NR tile of C in vector registers. A step then does 12 or 24 multiply-adds
// for 8 or 10 loads and no store. B is still read where it lies, a row's length apart at each step, and such
// lines compete for a few of the cache's sets.
#include "team.h"
#include "tile.h"

enum { KC = 128 };

struct job {
    float *c;
    const float *a, *b;
    int64_t M, K, N;
};

INLINE void multiply_tile(const int rows, const struct job job, int64_t i, int64_t j, int64_t top) {
    vec sums[MR][NV], row[NV];
    clear_tile(sums, rows);
    for (int64_t k = top; k < least(top + KC, job.K); k++) {
        load_row(row, job.b + k * job.N + j);
        outer_product(sums, rows, job.a + i * job.K + k, job.K, row);
    }
    write_tile(job.c + i * job.N + j, job.N, sums, rows, NR, top > 0);
}

static void member(void *shared, int rank, int size) {
    const struct job job = *(struct job *)shared;
    const int64_t first = job.M * rank / size, end = job.M * (rank + 1) / size, whole = job.N / NR * NR;
    for (int64_t top = 0; top < job.K; top += KC)
        for (int64_t j = 0; j < whole; j += NR)
            for (int64_t i = first; i < end; i += MR) FOR_HEIGHT(end - i, multiply_tile, job, i, j, top);
    for (int64_t i = first; i < end; i++)  // columns that don't fill a tile
        for (int64_t j = whole; j < job.N; j++) {
            float sum = 0;
            for (int64_t k = 0; k < job.K; k++) sum += job.a[i * job.K + k] * job.b[k * job.N + j];
            job.c[i * job.N + j] = sum;
        }
}

void matmul(float *c, const float *a, const float *b, int64_t M, int64_t K, int64_t N, int threads) {
    team_run(threads, member, &(struct job){c, a, b, M, K, N});
}
