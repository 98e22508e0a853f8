// Arrays, verdicts, and the loop over the cases.
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "check.h"

extern const int WIDTH_BYTES;
extern const struct rung PRODUCT_RUNGS[], ATTENTION_RUNGS[], ROW_RUNGS[], TRAINING_RUNGS[];

struct current_case now;

// ---- Arrays ----

static void *blocks[16];
static int block_count;

void *allocate(int64_t bytes) {
    if (block_count == COUNT(blocks)) abort();
    return blocks[block_count++] = malloc(bytes);
}

float uniform(void) {
    static uint32_t state = 1;
    return (int32_t)(state = state * 1664525 + 1013904223) * 0x1p-31f;
}

float *array(int64_t count, float spread) {
    float *x = allocate(count * sizeof(float));
    FOR(i, count) x[i] = uniform() * spread;
    return x;
}

float *copy(const float *x, int64_t count) { return memcpy(allocate(count * sizeof(float)), x, count * sizeof(float)); }
double *zeros(int64_t count) { return memset(allocate(count * sizeof(double)), 0, count * sizeof(double)); }

// ---- Scratch memory: the linker sends the kernels' requests here ----

static bool starving;
static int requests;

int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);

// While starving, every other request is refused, so some tasks fail and the rest go on.
// What is given is full of NaN, which shows in the result if a kernel counts on what it held.
int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
    if (__atomic_fetch_add(&requests, 1, __ATOMIC_RELAXED) % 2 == 0 && starving) return ENOMEM;
    const int error = __real_posix_memalign(memory, alignment, bytes);
    if (!error) memset(*memory, 0xff, bytes);
    return error;
}

// ---- Verdicts ----

void expect(double got, double want, double tolerance) {
    if (got == want || fabs(got - want) <= tolerance || (isnan(got) && isnan(want))) return;
    fprintf(stderr, "%s gave %.9g for %.9g on %d threads, at the sizes", now.rung, got, want, now.threads);
    FOR(i, 8) fprintf(stderr, " %lld", (long long)now.sizes[i]);
    exit(1);
}

bool failed(int status) {
    expect(status, starving, 0);
    return status;
}

// ---- Running the cases ----

static void *check_case(void *argument) {
    const struct rung *rung = argument;
    rung->check(rung->function, now.sizes);
    while (block_count) free(blocks[--block_count]);
    return NULL;
}

static void run_case(const struct rung *rung, int shape, int threads, bool starve) {
    now = (struct current_case){rung->name, rung->shapes[shape], threads};
    starving = starve, requests = 0;
    pthread_t thread;  // a new one has no scratch memory left over from a larger case
    if (pthread_create(&thread, NULL, check_case, (void *)rung) || pthread_join(thread, NULL)) exit(2);
}

int serve_plans(void);

int main(int count, char **arguments) {
    if (count > 1 && !strcmp(arguments[1], "plans")) return serve_plans();
    const struct rung *tables[] = {PRODUCT_RUNGS, ATTENTION_RUNGS, ROW_RUNGS, TRAINING_RUNGS, NULL};
    printf("%d\n", WIDTH_BYTES);
    for (const struct rung **table = tables; *table; table++)
        for (const struct rung *rung = *table; rung->name; rung++) {
            FOR(shape, rung->count) {
                run_case(rung, shape, 1, false);
                run_case(rung, shape, 3, false);
                if (rung->starved && shape == rung->count / 2) run_case(rung, shape, 3, true);
            }
            puts(rung->name);
        }
    return 0;
}
