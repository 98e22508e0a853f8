// The quickest forms of some functions that keep float32's accuracy, on data that stays in L1. Python times them.
#include "exp.h"
#include "team.h"

// tanh, sigmoid and SiLU each take an exponential and a division. GELU's tanh form, its cheaper, adds a cubic.
enum function { EXP, TANH, ERF, GELU, SOFTMAX };
enum { WAYS = VECTOR_BYTES == 64 ? 8 : 4, FLOATS = 2048, PASSES = 32 };

#define EACH_GROUP(i) for (int i = 0; i < FLOATS; i += WAYS * LANES)
#define EACH_WAY(j) UNROLL for (int j = 0; j < WAYS; j++)

struct job {
    int64_t blocks_left;
    enum function function;
};

INLINE void elementwise(const enum function function, float *y, const float *x) {
    EACH_GROUP(i) {
        vec in[WAYS], v[WAYS];
        EACH_WAY(j) in[j] = load(x + i + j * LANES);
        EACH_WAY(j) {
            v[j] = function == ERF ? erf_exponent(in[j]) : in[j];
            if (function == GELU) v[j] *= in[j] * in[j] * -0.10294324f - 2.3022082f;
        }
        EACH_WAY(j) v[j] = power_of_two(v[j]);
        EACH_WAY(j) store(y + i + j * LANES, function == TANH || function == GELU ? in[j] / (1 + v[j]) : v[j]);
    }
}

INLINE void softmax(float *y, const float *x) {
    vec peaks[WAYS], sums[WAYS];
    EACH_WAY(j) peaks[j] = load(x), sums[j] = (vec){0};
    EACH_GROUP(i) EACH_WAY(j) peaks[j] = larger(load(x + i + j * LANES), peaks[j]);
    EACH_WAY(j) peaks[0] = larger(peaks[0], peaks[j]);
    const float shift = -largest_lane(peaks[0]) * LOG2_E;
    EACH_GROUP(i) EACH_WAY(j) {
        const vec power = power_of_two(load(x + i + j * LANES) * LOG2_E + shift);
        store(y + i + j * LANES, power);
        sums[j % 2] += power;
    }
    const float scale = 1 / sum_of_lanes(sums[0] + sums[1]);
    EACH_GROUP(i) EACH_WAY(j) store(y + i + j * LANES, load(y + i + j * LANES) * scale);
}

static void member(void *shared, int rank, int size) {
    (void)rank, (void)size;
    struct job *job = shared;
    const enum function function = job->function;
    _Alignas(LINE_BYTES) float x[FLOATS], y[FLOATS];
    for (int i = 0; i < FLOATS; i++) x[i] = 4.0f * i / FLOATS - 2;
    while (__atomic_fetch_sub(&job->blocks_left, 1, __ATOMIC_RELAXED) > 0) {
        for (int i = 0; i < PASSES; i++) {
            switch (function) {
            case EXP: elementwise(EXP, y, x); break;
            case TANH: elementwise(TANH, y, x); break;
            case ERF: elementwise(ERF, y, x); break;
            case GELU: elementwise(GELU, y, x); break;
            case SOFTMAX: softmax(y, x); break;
            }
            __asm__ volatile("" : : "r"(x), "r"(y) : "memory");  // each pass really happens
        }
    }
}

// Returns the number of evaluations.
int64_t probe_function(int threads, int function, int64_t rounds) {
    struct job job = {rounds * threads, function};
    team_run(threads, member, &job);
    return rounds * threads * PASSES * FLOATS;
}
