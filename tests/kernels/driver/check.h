// The driver checks every kernel against plain loops in double. It prints the vector width, then each that passed.
// Each array is a heap block of exactly its size, so that the address sanitizer sees a step past either end.
// The build renames each rung's function to op_rung, which lets one program hold them all.
// Only width.c depends on how the kernels were built, so builds share the rest.
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define FOR(i, end) for (int64_t i = 0; i < (end); i++)
typedef int64_t sizes[8];

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

extern const int64_t STREAMED_FLOATS;  // from this many on, stores go past the cache. 0 if they never do.

struct rung {
    const char *name;
    void (*check)(void *function, const sizes);
    void *function;
    const sizes *shapes;
    int count;
    bool starved;  // whether to run it again with too little memory
};

#define ENTRY(text, checker, kernel, table) \
    .name = text, .check = checker, .function = kernel, .shapes = table, .count = COUNT(table)
#define RUNG(op, rung, shapes) {ENTRY(#op "_" #rung, check_##op, op##_##rung, shapes)}
#define KERNEL(kernel, shapes, ...) {ENTRY(#kernel, check_##kernel, kernel, shapes), __VA_ARGS__}

extern struct current_case {
    const char *rung;
    const int64_t *sizes;
    int threads;
} now;

// These are freed when the case ends.
void *allocate(int64_t bytes);
float *array(int64_t count, float spread);  // a spread of NaN marks an output as not yet written
float *copy(const float *x, int64_t count);
double *zeros(int64_t count);

float uniform(void);  // from -1 to 1
void expect(double got, double want, double tolerance);
bool failed(int status);  // which it must have if it was refused memory, and only then
