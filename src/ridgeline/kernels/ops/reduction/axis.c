// Reduces the middle axis of [outer, length, inner], in floats or in int64.
#include "elements.h"
#include "steps.h"

enum reduction { SUM, LARGEST, SMALLEST, RUNNING_SUM };

struct axis {
    void *y;
    const void *x;
    int64_t outer, length, inner, type, reduction;
};

enum { BLOCK = 128 };  // a long sum goes in blocks, so that its small terms still count

INLINE vec combined(int64_t reduction, vec so_far, vec x) {
    if (reduction == SUM) return so_far + x;
    return choose(x != x, x, reduction == LARGEST ? larger(x, so_far) : smaller(x, so_far));
}

// `count` vectors that are `step` apart, of which only `lanes` are there.
INLINE vec fold(int64_t reduction, const float *x, int64_t count, int64_t step, int64_t lanes, float neutral) {
    vec total = splat(neutral);
    for (int64_t first = 0; first < count; first += BLOCK) {
        vec block = splat(neutral);
        for (int64_t i = first; i < least(count, first + BLOCK); i++)
            block = combined(reduction, block, lanes >= LANES ? load(x + i * step)
                : load_part(x + i * step, lanes, neutral));
        total = combined(reduction, total, block);
    }
    return total;
}

static void reduce_floats(const void *job, int64_t at, int64_t end) {
    const struct axis p = *(const struct axis *)job;
    const float neutral = p.reduction == SUM ? 0 : p.reduction == LARGEST ? -INFINITY : INFINITY;
    const int64_t across = ceil_div(p.inner, LANES), whole = p.length / LANES;
    for (; at < end; at++) {
        const int64_t j = at % across * LANES;
        const float *x = (const float *)p.x + at / across * p.length * p.inner + j;
        float *y = (float *)p.y + at / across * p.inner + j;
        if (p.inner > 1) {
            store_up_to(y, fold(p.reduction, x, p.length, p.inner, p.inner - j, neutral), p.inner - j);
            continue;
        }
        const vec rest = load_part(x + whole * LANES, p.length % LANES, neutral);
        const vec lanes = combined(p.reduction, fold(p.reduction, x, whole, LANES, LANES, neutral), rest);
        vec total = lanes;
        UNROLL for (int lane = 1; lane < LANES; lane++) total = combined(p.reduction, total, splat(lanes[lane]));
        *y = total[0];
    }
}

static void one_by_one(const void *job, int64_t column, int64_t end) {
    const struct axis p = *(const struct axis *)job;
    for (; column < end; column++) {
        int64_t at = column / p.inner * p.length * p.inner + column % p.inner, total = 0;
        double sum = 0;
        for (int64_t i = 0; i < p.length; i++, at += p.inner) {
            if (p.type == FLOAT32) {
                ((float *)p.y)[at] = (float)(sum += ((const float *)p.x)[at]);
                continue;
            }
            const int64_t x = ((const int64_t *)p.x)[at], added = (int64_t)((uint64_t)total + x);
            total =
                !i ? x : p.reduction == LARGEST ? most(total, x) : p.reduction == SMALLEST ? least(total, x) : added;
            ((int64_t *)p.y)[p.reduction == RUNNING_SUM ? at : column] = total;
        }
    }
}

void axis_step(const struct axis *p, struct worker *worker) {
    if (p->type != FLOAT32 || p->reduction == RUNNING_SUM)
        share_rows(worker, p->outer * p->inner, p->length, one_by_one, p);
    else share_rows(worker, p->outer * ceil_div(p->inner, LANES), p->length * least(p->inner, LANES), reduce_floats, p);
}
