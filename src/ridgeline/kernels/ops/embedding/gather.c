// Each token's row of one table, plus its position's row of another.
#include "simd.h"
#include "tasks.h"

struct job {
    float *out;
    const int32_t *tokens;
    const float *words, *positions;
    int64_t T, C;
};

static void gather_rows(const void *shared, int64_t row, int64_t end) {
    const struct job job = *(const struct job *)shared;
    for (; row < end; row++) {
        const float *word = job.words + job.tokens[row] * job.C, *position = job.positions + row % job.T * job.C;
        for (int64_t i = 0; i < job.C; i++) job.out[row * job.C + i] = word[i] + position[i];
    }
}

void embedding(float *out, const int32_t *tokens, const float *words, const float *positions, int64_t B, int64_t T,
               int64_t C, int threads) {
    run_rows(threads, B * T, C, gather_rows, &(struct job){out, tokens, words, positions, T, C});
}
