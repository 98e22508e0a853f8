// Any formula of elements, on operands of any strides and types, in one pass. A small interpreter applies each
// instruction to a run of elements in L1, so decoding it costs little and nothing is compiled for a model.
#include "activations.h"
#include "elements.h"
#include "steps.h"

enum { AXES = 5, OPERANDS = 7, INSTRUCTIONS = 20, RUN = 256 };

// An instruction is four bytes: one of these, then its arguments. They name earlier instructions, or for LOAD an
// operand.
// Its result is floats or int64, as is the last one's, which goes to operand 0. Truth is an int64.
enum instruction {
    LOAD, CONSTANT, INTEGER_CONSTANT, TO_FLOAT, TO_INTEGER, ROUND_BF16, ROUND_FP16,
    ADD, SUB, MUL, DIV, MINIMUM, MAXIMUM, POW, EQ, LT, LE, WHERE,
    ABS, SQRT, EXP, LOG, SIN, COS, TANH, ERF, FLOOR, SIGMOID, SILU, GELU, GELU_TANH,
    INTEGER_ADD, INTEGER_SUB, INTEGER_MUL, INTEGER_FLOOR_DIVIDE, INTEGER_MINIMUM, INTEGER_MAXIMUM, INTEGER_ABS,
    INTEGER_EQ, INTEGER_LT, INTEGER_LE, INTEGER_WHERE, INTEGER_AND, INTEGER_OR, INTEGER_XOR, INTEGER_INDEX
};

struct map {
    int64_t sizes[AXES], length;
    void *at[OPERANDS];
    int64_t types[OPERANDS], strides[OPERANDS][AXES], code[INSTRUCTIONS];  // a float constant is in the upper half
};

typedef union {
    _Alignas(64) float floats[RUN];
    int64_t integers[RUN];
} run;

#define EACH ROLLED for (int64_t i = 0; i < count; i++)

static const void *load_run(run *to, const void *base, int64_t type, int64_t at, int64_t step, int64_t count) {
    const char *from = type == COUNTER ? NULL : element(base, type, at);
    if (type == COUNTER) for (int64_t i = 0; i < count; i++) to->integers[i] = (int64_t)base + at + i * step;
    else if (type == INT64) EACH memcpy(&to->integers[i], from + 8 * i * step, 8);
    else if (type == INT32) EACH to->integers[i] = ((const int32_t *)from)[i * step];
    else if (type == INT8) EACH to->integers[i] = (int8_t)from[i * step];
    else if (type == BOOL) EACH to->integers[i] = from[i * step] != 0;
    else if (step == 1 && type == FLOAT32 && count % LANES == 0 && (uintptr_t)from % 4 == 0) return from;
    else if (step == 1) FOR_FLOAT_TYPE(type, widen_floats, to->floats, from, count)
    else if (step == 0) {
        const vec value = splat(float_at(type, from, 0));
        for (int64_t i = 0; i < count; i += LANES) store(to->floats + i, value);
    } else if (type == FLOAT32) EACH to->floats[i] = float_at(FLOAT32, from, i * step);
    else EACH to->floats[i] = float_at(type, from, i * step);
    return to;
}

static void store_run(void *to, int64_t type, int64_t step, const void *from, int64_t count) {
    const float *x = from;
    const int64_t *n = from;
    if (type == FLOAT32 && step == 1) memcpy(to, x, count * sizeof(float));
    else if (type == FLOAT32) EACH ((float *)to)[i * step] = x[i];
    else if (type == BFLOAT16) for (int64_t i = 0; i < count; i++) ((uint16_t *)to)[i * step] = to_bf16(x[i]);
    else if (type == FLOAT16) for (int64_t i = 0; i < count; i++) ((uint16_t *)to)[i * step] = to_fp16(x[i]);
    else if (type == INT64) EACH ((int64_t *)to)[i * step] = n[i];
    else if (type == INT32) EACH ((int32_t *)to)[i * step] = (int32_t)n[i];
    else EACH ((int8_t *)to)[i * step] = (int8_t)n[i];
}

// Near zero, the forms that use an exponential cancel. There both go by their series.
INLINE vec odd(vec x, vec series, vec size) {
    return choose(magnitude(x) < 0.3f, x * series, (vec)((ivec)size | ((ivec)x & INT32_MIN)));
}

INLINE vec vector_tanh(vec x) {
    const vec s = x * x, series = (((s * (62 / 2835.f) - 17 / 315.f) * s + 2 / 15.f) * s - 1 / 3.f) * s + 1;
    return odd(x, series, 1 - 2 / (exponential(2 * magnitude(x)) + 1));
}

INLINE vec vector_erf(vec x) {
    const vec s = x * x, series = (((s * (1 / 216.f) - 1 / 42.f) * s + 0.1f) * s - 1 / 3.f) * s + 1;
    return odd(x, series * 1.12837917f, 1 - 2 * power_of_two(erf_exponent(x * 1.41421356f)));
}

INLINE int64_t floor_divide(int64_t a, int64_t b) {
    return b == -1 ? (int64_t)-(uint64_t)a : a / b - (a % b && (a < 0) != (b < 0));
}

#define VECTORS(formula)                                 \
    ROLLED for (int64_t i = 0; i < count; i += LANES) {  \
        const vec x = load(a + i), y = load(b + i);      \
        (void)y, store(out + i, formula);                \
    }                                                    \
    break
#define FLOATS(formula) EACH out[i] = formula; break
#define INTEGERS(formula) EACH whole[i] = formula; break

// Whole vectors are computed, so the lanes past `count` hold anything. Returns false if torch would raise an error.
static bool execute(int op, void *result, const void *first, const void *second, const void *third, int64_t count) {
    float *restrict out = result;
    int64_t *restrict whole = result;
    const float *a = first, *b = second, *c = third;
    const int64_t *l = first, *m = second, *n = third;
    bool valid = true;
    switch (op) {
    case TO_FLOAT: FLOATS((float)l[i]);
    case TO_INTEGER: INTEGERS(fabsf(a[i]) < 0x1p63f ? (int64_t)a[i] : INT64_MIN);
    case ROUND_BF16: FLOATS(float_at(BFLOAT16, &(uint16_t){to_bf16(a[i])}, 0));
    case ROUND_FP16: FLOATS(float_at(FLOAT16, &(uint16_t){to_fp16(a[i])}, 0));
    case ADD: VECTORS(x + y);
    case SUB: VECTORS(x - y);
    case MUL: VECTORS(x * y);
    case DIV: VECTORS(x / y);
    case MINIMUM: VECTORS(choose(x != x, x, smaller(x, y)));
    case MAXIMUM: VECTORS(choose(x != x, x, larger(x, y)));
    case POW: FLOATS(powf(a[i], b[i]));
    case EQ: INTEGERS(a[i] == b[i]);
    case LT: INTEGERS(a[i] < b[i]);
    case LE: INTEGERS(a[i] <= b[i]);
    case WHERE: FLOATS(l[i] ? b[i] : c[i]);
    case ABS: VECTORS(magnitude(x));
    case SQRT: VECTORS(square_root(x));
    case EXP: VECTORS(exponential(x));
    case LOG: FLOATS(logf(a[i]));
    case SIN: FLOATS(sinf(a[i]));
    case COS: FLOATS(cosf(a[i]));
    case TANH: VECTORS(vector_tanh(x));
    case ERF: VECTORS(vector_erf(x));
    case FLOOR: FLOATS(floorf(a[i]));
    case SIGMOID: VECTORS(1 / (1 + exponential(-x)));
    case SILU: VECTORS(silu(x));
    case GELU: VECTORS(erf_gelu(x));
    case GELU_TANH: VECTORS(tanh_gelu(x));
    case INTEGER_ADD: INTEGERS((uint64_t)l[i] + m[i]);
    case INTEGER_SUB: INTEGERS((uint64_t)l[i] - m[i]);
    case INTEGER_MUL: INTEGERS((uint64_t)l[i] * m[i]);
    case INTEGER_FLOOR_DIVIDE: INTEGERS(m[i] ? floor_divide(l[i], m[i]) : (valid = false));
    case INTEGER_MINIMUM: INTEGERS(least(l[i], m[i]));
    case INTEGER_MAXIMUM: INTEGERS(most(l[i], m[i]));
    case INTEGER_ABS: INTEGERS(l[i] < 0 ? -(uint64_t)l[i] : (uint64_t)l[i]);
    case INTEGER_EQ: INTEGERS(l[i] == m[i]);
    case INTEGER_LT: INTEGERS(l[i] < m[i]);
    case INTEGER_LE: INTEGERS(l[i] <= m[i]);
    case INTEGER_WHERE: INTEGERS(l[i] ? m[i] : n[i]);
    case INTEGER_AND: INTEGERS(l[i] & m[i]);
    case INTEGER_OR: INTEGERS(l[i] | m[i]);
    case INTEGER_XOR: INTEGERS(l[i] ^ m[i]);
    case INTEGER_INDEX: INTEGERS(l[i] >= 0 && l[i] < m[i] ? l[i] : (valid = false));  // 0 is always safe to read
    }
    return valid;
}

// Pieces are the runs of each row, in order.
static bool map_pieces(const struct map *p, int64_t piece, int64_t end) {
    enum { LAST = AXES - 1 };
    run runs[p->length];
    const void *results[INSTRUCTIONS];
    const int64_t width = p->sizes[LAST], across = ceil_div(width, RUN),
        filled = ceil_div(least(width, RUN), LANES) * LANES;
    int64_t index[AXES];
    index[LAST] = piece % across * RUN;
    for (int64_t axis = LAST - 1, rest = piece / across; axis >= 0; rest /= p->sizes[axis--])
        index[axis] = rest % p->sizes[axis];
    for (int64_t n = 0; n < p->length; n++) {
        const int32_t constant = (int32_t)(p->code[n] >> 32);
        results[n] = runs + n;
        if (width % LANES) memset(runs + n, 0, filled * sizeof(float));  // stray denormals would be slow
        if ((uint8_t)p->code[n] == CONSTANT)
            for (int64_t i = 0; i < filled; i += LANES) store(runs[n].floats + i, (vec)(constant + (ivec){0}));
        if ((uint8_t)p->code[n] == INTEGER_CONSTANT)
            for (int64_t i = 0; i < filled; i++) runs[n].integers[i] = constant;
    }
    bool valid = true;
    for (; piece < end; piece++) {
        const int64_t count = least(RUN, width - index[LAST]);
        const bool in_place = p->types[0] == FLOAT32 && p->strides[0][LAST] == 1 && count % LANES == 0;
        int64_t at = 0;
        UNROLL for (int axis = 0; axis < AXES; axis++) at += index[axis] * p->strides[0][axis];
        void *to = (void *)element(p->at[0], p->types[0], at);
        for (int64_t n = 0; n < p->length; n++) {
            const uint8_t op = p->code[n], a = p->code[n] >> 8, b = p->code[n] >> 16, c = p->code[n] >> 24;
            if (op == LOAD) {
                at = 0;
                UNROLL for (int axis = 0; axis < AXES; axis++) at += index[axis] * p->strides[a][axis];
                results[n] = load_run(runs + n, p->at[a], p->types[a], at, p->strides[a][LAST], count);
            } else if (op > INTEGER_CONSTANT) {
                results[n] = in_place && n + 1 == p->length ? to : runs + n;
                valid &= execute(op, (void *)results[n], results[a], results[b], results[c], count);
            }
        }
        if (results[p->length - 1] != to)
            store_run(to, p->types[0], p->strides[0][LAST], results[p->length - 1], count);
        index[LAST] += RUN;
        for (int axis = LAST; axis > 0 && index[axis] >= p->sizes[axis]; axis--) index[axis] = 0, index[axis - 1]++;
    }
    return valid;
}

void map_step(const struct map *p, struct worker *worker) {
    int64_t pieces = ceil_div(p->sizes[AXES - 1], RUN);
    for (int axis = 0; axis < AXES - 1; axis++) pieces *= p->sizes[axis];
    const int64_t enough = TASK_FLOATS / 4 / least(RUN, p->sizes[AXES - 1] + 32);
    const int64_t each = most(enough, pieces / (8 * worker->size));
    EACH_TASK(task, worker, ceil_div(pieces, each))
        if (!map_pieces(p, task * each, least(pieces, (task + 1) * each))) give_up(worker, BAD_INDEX);
}
