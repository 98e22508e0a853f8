// Rung "packed": copies blocks of A and B into the order in which the register tile reads them, at sizes that
// stay in the caches. The copying also undoes a transposed operand, so there is only one inner loop.
//
//   block of B   KC x NC   in L2, as panels of NR columns; every strip of A passes over it
//   strip of A   MR x KC   in L1 or L2; a part's MC rows wait in L3
//   tile of C    MR x NR   in registers
#include <sched.h>

#include "scratch.h"
#include "tasks.h"
#include "tile.h"
#include "transpose.h"

// B's block takes under a third of L2, which is twice as large on CPUs that have 512-bit vectors.
// The rest is for the next block, and for the strips of A and rows of C that pass through.
enum { KC = 384, NC = NR > 16 ? 256 : 96, MC = 2048, WIDEST = 4096 };
// A constant, so one register addresses all of a strip's rows. The extra line puts each in another cache set.
enum { A_ROW = KC + LINE };

struct matrix {
    const loose_float *at;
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
    enum { BAND = 8 * LINE };  // rows: few enough for L1 to hold the lines being filled
    for (int64_t i = 0; i < rows; i += BAND)
        for (int64_t k = 0; k < depth; k += LINE) {
            const int64_t ahead = k + LINE < depth ? (k + LINE) * a.column + i : i + BAND;
            for (int n = 0; n < LINE; n++)
                for (int at = 0; at < BAND; at += LINE) prefetch_l2(a.at, (ahead + n * a.column + at) * sizeof(float));
            transpose(to + i * A_ROW + k, A_ROW, from(a, i, k).at, a.column, least(LINE, depth - k),
                      least(BAND, rows - i));
        }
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
                const loose_float *source = b.at + k * b.row + j;
                UNROLL for (int at = 0; at < NR; at += LINE) prefetch_l2(source + at, BAND * b.row * sizeof(float));
                vec row[NV];
                load_row(row, source);
                store_row(panels + j * depth + k * NR, row);
            }
    for (int64_t k = 0; whole < columns && k < depth; k++)
        memcpy(panels + whole * depth + k * NR, b.at + k * b.row + whole, (columns - whole) * sizeof(float));
}

// What is left to fetch of B's next block: `runs` of `length` floats. When A has few rows, as in training on a small
// batch, a tenth of the time would otherwise go on waiting for each block to come from DRAM.
struct upcoming {
    const loose_float *b;
    int64_t run, at, stride, length, runs;
};

static struct upcoming upcoming_block(struct matrix b, int64_t depth, int64_t columns) {
    return b.column == 1 ? (struct upcoming){b.at, 0, 0, b.row, columns, depth}
                         : (struct upcoming){b.at, 0, 0, b.column, depth, columns};
}

INLINE void fetch_lines(struct upcoming *next, int64_t lines) {
    for (; lines > 0 && next->runs > 0; lines--) {
        prefetch_l2(next->b, (next->run + next->at) * sizeof(float));
        if ((next->at += LINE) >= next->length) next->at = 0, next->run += next->stride, next->runs--;
    }
}

// ---- The micro-kernel ----

struct strip {
    float *c;
    int64_t c_row, depth, columns;
    const float *a, *b, *bias;
    bool add;
    struct matrix origin;  // the next strip will be read from below this
    struct upcoming *next;
    int64_t lines;  // of it, for each tile to fetch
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
        fetch_lines(s.next, s.lines);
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

// C is cut into parts, an equal number for each thread. A task is one block of B against one part's rows of A.
// Tasks are numbered across a part, then down the depth, then from part to part.
struct job {
    float *c;
    struct matrix a, b;
    const loose_float *bias;
    bool add;
    int64_t M, N, K;
    int64_t height, width, kc;       // of a part, and the depth of a block
    int64_t parts, across, deep;     // parts across C, and blocks across and down a part
    int64_t tasks_each;              // that a thread starts with
    int64_t *strips_of, *finished;   // [threads] and [threads, across]
    int status;
};

struct block {
    int64_t top, left, k, height, columns, depth;  // at C's edges a block can be empty
};

static struct block block_of(const struct job *job, int64_t task) {
    const int64_t part = task / job->across / job->deep, j = task % job->across * NC;
    const int64_t top = part / job->parts * job->height, left = part % job->parts * job->width + j;
    const int64_t k = task / job->across % job->deep * job->kc;
    const int64_t columns = least(least(NC, job->width - j), job->N - left);
    return (struct block){top, left, k, least(job->height, job->M - top), columns, least(job->kc, job->K - k)};
}

INLINE bool is_empty(struct block block) { return block.height <= 0 || block.columns <= 0; }

static void multiply_block(struct job *job, int64_t task, int rank) {
    const struct block at = block_of(job, task), then = block_of(job, task + 1);
    float *panels = is_empty(at) ? NULL : scratch(KC * NC + job->height * A_ROW, &job->status);
    if (!panels) return;
    float *strips = panels + KC * NC;

    // The strips of A stay in this thread's scratch memory for as long as its tasks go across one part.
    const struct matrix a = from(job->a, at.top, at.k), packed_a = {strips, A_ROW, 1};
    const bool stale = job->strips_of[rank] != task / job->across;
    job->strips_of[rank] = task / job->across;
    if (stale && a.column != 1) pack_a(strips, a, at.height, at.depth);
    // Dense rows are packed as they are first used. The strip before has fetched them, so it is nearly free.
    const bool first_use = stale && a.column == 1;

    pack_b(panels, from(job->b, at.k, at.left), at.depth, at.columns);
    struct upcoming next = {0};
    if (!is_empty(then)) next = upcoming_block(from(job->b, then.k, then.left), then.depth, then.columns);
    const int64_t tiles = ceil_div(at.height, MR) * ceil_div(at.columns, NR);
    const int64_t lines = least(16, ceil_div(next.runs * ceil_div(next.length, LINE), tiles));  // more would stall
    float bias[NC] = {0};  // the sums start from it
    if (job->bias && at.k == 0) memcpy(bias, job->bias + at.left, at.columns * sizeof(float));

    for (int64_t i = 0, rows; i < at.height; i += rows) {
        rows = next_rows(at.height - i);
        if (first_use) pack_a(strips + i * A_ROW, from(a, i, 0), rows, at.depth);
        const struct strip strip = {
            .c = job->c + (at.top + i) * job->N + at.left, .c_row = job->N, .depth = at.depth, .columns = at.columns,
            .a = strips + i * A_ROW, .b = panels, .bias = bias, .add = job->add || at.k > 0,
            .origin = from(first_use ? a : packed_a, i, 0), .next = &next, .lines = lines,
        };
        FOR_HEIGHT(rows, multiply_strip, strip);
    }
}

// ---- Threads ----

// A thread that has finished its own parts takes blocks from a slower one's. So a block waits for the one above it
// in B, which adds to the same columns of C. That one was taken a row of blocks earlier, and is nearly always done.
static void run_block(void *shared, int64_t task, int rank) {
    struct job *job = shared;
    const int64_t owner = task / job->tasks_each, row = task % job->tasks_each / job->across;
    int64_t *finished = job->finished + owner * job->across + task % job->across;
    while (__atomic_load_n(finished, __ATOMIC_ACQUIRE) < row) sched_yield();
    multiply_block(job, task, rank);
    __atomic_store_n(finished, row + 1, __ATOMIC_RELEASE);
}

// Each thread packs its own rows of A and columns of B, which costs least when its share of C is about twice as tall
// as it is wide: B is the dearer one to pack.
static void divide(struct job *job, int threads) {
    int64_t down = 1, least_packing = INT64_MAX;
    for (int64_t parts = 1; parts <= threads; parts++) {
        const int64_t packing = ceil_div(job->M, parts) + 2 * most(NR, ceil_div(job->N, threads / parts));
        if (threads % parts == 0 && packing < least_packing) down = parts, least_packing = packing;
    }
    // A large share is several parts.
    const int64_t tall = ceil_div(job->M, down * MC), wide = ceil_div(job->N, threads / down * WIDEST);
    job->parts = threads / down * wide;
    job->height = ceil_div(job->M, down * tall);
    job->width = ceil_div(job->N, job->parts * NR) * NR;
    job->kc = even_part(job->K, KC, TURN);
    job->across = ceil_div(job->width, NC), job->deep = ceil_div(job->K, job->kc);
    job->tasks_each = tall * wide * job->deep * job->across;
}

// C = A B, plus `bias` in every row unless it is NULL, plus what C held if `add`.
int matmul_plus(float *c, const float *a, int64_t a_row, int64_t a_column, const loose_float *b, int64_t b_row,
                int64_t b_column, const loose_float *bias, int add, int64_t M, int64_t K, int64_t N, int threads) {
    struct job job = {
        .c = c, .a = {a, a_row, a_column}, .b = {b, b_row, b_column}, .bias = bias, .add = add, .M = M, .N = N, .K = K,
    };
    threads = (double)M * N * K < TASK_PRODUCTS ? 1 : (int)least(most(threads, 1), MAX_THREADS);
    divide(&job, threads);
    int64_t strips_of[threads], finished[threads * job.across];
    job.strips_of = memset(strips_of, -1, sizeof strips_of), job.finished = memset(finished, 0, sizeof finished);
    run_tasks(threads, threads * job.tasks_each, run_block, &job);
    return job.status;
}

int matmul(float *c, const float *a, int64_t a_row, int64_t a_column, const float *b, int64_t b_row,
           int64_t b_column, int64_t M, int64_t K, int64_t N, int threads) {
    return matmul_plus(c, a, a_row, a_column, b, b_row, b_column, NULL, false, M, K, N, threads);
}
