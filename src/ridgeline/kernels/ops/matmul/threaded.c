// Rung "threaded": OpenMP threads take turns at the blocks of rows. No two write the same part of C, so they
// need no lock. team_run is `#pragma omp parallel`, on the threads that torch already has.
#include "blocks.h"
#include "team.h"

struct job {
    float *c;
    const float *a, *b;
    int64_t M, K, N;
};

static void member(void *shared, int rank, int size) {
    const struct job job = *(struct job *)shared;
    for (int64_t i = rank * MC; i < job.M; i += size * MC)
        multiply_rows(job.c + i * job.N, job.a + i * job.K, job.b, least(MC, job.M - i), job.K, job.N);
}

void matmul(float *c, const float *a, const float *b, int64_t M, int64_t K, int64_t N, int threads) {
    team_run(threads, member, &(struct job){c, a, b, M, K, N});
}
