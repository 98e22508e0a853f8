// Rung "packed": copies blocks of A and B into the order in which the register tile reads them, at sizes that
// stay in the caches. The copying also undoes a transposed operand, so there is only one inner loop.
//
//   block of B   KC x NC   in L2, as panels of NR columns; every strip of A passes over it
//   strip of A   MR x KC   in L1 or L2; a task's MC rows wait in L3
//   tile of C    MR x NR   in registers
#include "scratch.h"
#include "tasks.h"
#include "tile.h"
#include "transpose.h"

// B's block takes about half of L2, which is twice as large on CPUs that have 512-bit vectors.
enum { KC = NR > 16 ? 384 : 512, NC = NR > 16 ? 384 : 128, MC = 2048 };
// A constant, so one register addresses all of a strip's rows. The extra line puts each in another cache set.
enum { A_ROW = KC + LINE };

struct matrix {
    const float *at;
    int64_t row, column;  // strides, one of which is 1
};

INLINE struct matrix from(struct matrix m, int64_t i, int64_t j) {
    return (struct matrix){m.at + i * m.row + j * m.column, m.row, m.column};
}

// ---- Packing ----

static void pack_a(float *to, struct matrix a, int64_t rows, int64_t depth) {
    if (a.column == 1) {
        for (int64_t i = 0; i < rows; i++) memcpy(to + i * A_ROW, a.at + i * a.row, depth * sizeof(float));
        return;
    }
    for (int64_t i = 0; i < rows; i += 64)  // few enough rows for L1 to hold the lines being filled
        transpose(to + i * A_ROW, A_ROW, a.at + i, a.column, depth, least(64, rows - i));
}

static void pack_b(float *panels, struct matrix b, int64_t depth, int64_t columns) {
    const int64_t whole = columns / NR * NR;
    if (whole < columns) memset(panels + whole * depth, 0, NR * depth * sizeof(float));
    if (b.column != 1) {
        for (int64_t j = 0; j < columns; j += NR)
            transpose(panels + j * depth, NR, b.at + j * b.column, b.column, least(NR, columns - j), depth);
        return;
    }
    enum { BAND = 8 };  // rows that are read side by side, while the next as many are fetched
    for (int64_t top = 0; top < depth; top += BAND)
        for (int64_t j = 0; j < whole; j += NR)
            for (int64_t k = top; k < least(top + BAND, depth); k++) {
                const float *source = b.at + k * b.row + j;
                UNROLL for (int at = 0; at < NR; at += LINE) prefetch_l2(source + at, BAND * b.row * sizeof(float));
                vec row[NV];
                load_row(row, source);
                store_row(panels + j * depth + k * NR, row);
            }
    for (int64_t k = 0; whole < columns && k < depth; k++)
        memcpy(panels + whole * depth + k * NR, b.at + k * b.row + whole, (columns - whole) * sizeof(float));
}

// ---- The micro-kernel ----

struct strip {
    float *c;
    int64_t c_row, depth, columns;
    const float *a, *b, *bias;
    bool add;
    struct matrix origin;  // the next strip will be read from below this
};

INLINE void steps(const int count, vec sums[][NV], const int rows, const float *a, const float *b) {
    UNROLL for (int k = 0; k < count; k++) {
        vec row[NV];
        load_row(row, b + k * NR);
        outer_product(sums, rows, a + k, A_ROW, row);
    }
}

INLINE void multiply_strip(const int rows, const struct strip s) {
    const float *b = s.b;
    for (int64_t j = 0; j < s.columns; j += NR) {
        vec sums[MR][NV];
        UNROLL for (int i = 0; i < rows; i++) load_row(sums[i], s.bias + j);
        // Each tile fetches one row of the next strip.
        int64_t ahead = (rows + least(j / NR, MR - 1)) * s.origin.row * sizeof(float);
        const float *a = s.a;
        const int64_t turns = s.depth / TURN;
        ROLLED for (int64_t turn = 0; turn < turns; turn++, a += TURN, b += TURN * NR) {
            prefetch_l2(s.origin.at, ahead);
            ahead += TURN * sizeof(float);
            prefetch_below(s.c + j, s.c_row, turn);
            if (turn == turns - 4) prefetch_tile(s.c + j, s.c_row, rows);  // any sooner, and B would evict it
            steps(TURN, sums, rows, a, b);
        }
        ROLLED for (; a < s.a + s.depth; a++, b += NR) steps(1, sums, rows, a, b);
        write_tile(s.c + j, s.c_row, sums, rows, s.columns - j, s.add);
    }
}

// ---- Cache blocking ----

struct job {
    float *c;
    struct matrix a, b;
    const float *bias;
    bool add;
    int64_t M, N, K;
    int64_t height, width;  // a task's part of C
    int status;
};

static void multiply_part(void *shared, int64_t task, int rank) {
    (void)rank;
    struct job *job = shared;
    const int64_t across = ceil_div(job->N, job->width);
    const int64_t top = task / across * job->height, height = least(job->height, job->M - top);
    const int64_t left = task % across * job->width, width = least(job->width, job->N - left);
    float *panels = scratch(KC * NC + height * A_ROW, &job->status);
    if (!panels) return;
    float *strips = panels + KC * NC;

    const int64_t kc = even_part(job->K, KC, TURN);
    for (int64_t k = 0; k < job->K; k += kc) {
        const int64_t depth = least(kc, job->K - k);
        const struct matrix a = from(job->a, top, k), packed_a = {strips, A_ROW, 1};
        if (a.column != 1) pack_a(strips, a, height, depth);
        for (int64_t j = 0; j < width; j += NC) {
            const int64_t columns = least(NC, width - j);
            pack_b(panels, from(job->b, k, left + j), depth, columns);
            float bias[NC] = {0};  // the sums start from it
            if (job->bias && k == 0) memcpy(bias, job->bias + left + j, columns * sizeof(float));
            // Rows of A are packed as they are first used. The strip before has fetched them, so it is nearly free.
            const bool first_use = j == 0 && a.column == 1;
            for (int64_t i = 0, rows; i < height; i += rows) {
                rows = next_rows(height - i);
                if (first_use) pack_a(strips + i * A_ROW, from(a, i, 0), rows, depth);
                const struct strip strip = {
                    .c = job->c + (top + i) * job->N + left + j, .c_row = job->N, .depth = depth, .columns = columns,
                    .a = strips + i * A_ROW, .b = panels, .bias = bias, .add = job->add || k > 0,
                    .origin = from(first_use ? a : packed_a, i, 0),
                };
                FOR_HEIGHT(rows, multiply_strip, strip);
            }
        }
    }
}

// ---- Threads ----

// Tasks share nothing, so none waits for another. Each packs its own rows of A and columns of B, which costs
// least when its part of C is about twice as tall as it is wide: B is the dearer one to pack.
static void divide(struct job *job, int threads) {
    int64_t down = 1, least_packing = INT64_MAX;
    for (int64_t parts = 1; parts <= threads; parts++) {
        const int64_t packing = ceil_div(job->M, parts) + 2 * most(NR, ceil_div(job->N, threads / parts));
        if (threads % parts == 0 && packing < least_packing) down = parts, least_packing = packing;
    }
    const int64_t share = ceil_div(job->N, threads / down);
    job->height = even_part(ceil_div(job->M, down), MC, 1);
    job->width = even_part(share, threads > 1 ? 1024 : 4096, NR);  // narrow parts leave some for idle threads to take
}

// C = A B, plus `bias` in every row unless it is NULL, plus what C held if `add`.
int matmul_plus(float *c, const float *a, int64_t a_row, int64_t a_column, const float *b, int64_t b_row,
                int64_t b_column, const float *bias, int add, int64_t M, int64_t K, int64_t N, int threads) {
    struct job job = {
        .c = c, .a = {a, a_row, a_column}, .b = {b, b_row, b_column}, .bias = bias, .add = add, .M = M, .N = N, .K = K,
    };
    if ((double)M * N * K < TASK_PRODUCTS) threads = 1;
    divide(&job, threads);
    run_tasks(threads, ceil_div(M, job.height) * ceil_div(N, job.width), multiply_part, &job);
    return job.status;
}

int matmul(float *c, const float *a, int64_t a_row, int64_t a_column, const float *b, int64_t b_row,
           int64_t b_column, int64_t M, int64_t K, int64_t N, int threads) {
    return matmul_plus(c, a, a_row, a_column, b, b_row, b_column, NULL, false, M, K, N, threads);
}
