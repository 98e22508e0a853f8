// Moves that data decides: looking rows up, putting them in place, and sorting.
#include "elements.h"
#include "scratch.h"
#include "steps.h"

// Row i of `rows` is the `width` elements of `table` from offsets[i] on. The offsets have been checked.
struct rows {
    void *rows, *table;
    const int64_t *offsets;
    int64_t count, width, type;
};

static void take_rows(const void *job, int64_t i, int64_t end) {
    const struct rows p = *(const struct rows *)job;
    const int64_t bytes = p.width * bytes_of(p.type);
    for (; i < end; i++) {
        if (bytes == 4) memcpy((char *)p.rows + i * 4, element(p.table, p.type, p.offsets[i]), 4);
        else memcpy((char *)p.rows + i * bytes, element(p.table, p.type, p.offsets[i]), bytes);
    }
}

void take_step(const struct rows *p, struct worker *worker) { share_rows(worker, p->count, p->width, take_rows, p); }

// On one thread, so that the last of several writes to one place wins.
void put_step(const struct rows *p, struct worker *worker) {
    const int64_t bytes = p->width * bytes_of(p->type);
    EACH_TASK(task, worker, 1)
        for (int64_t i = 0; i < p->count; i++)
            memcpy((void *)element(p->table, p->type, p->offsets[i]), (const char *)p->rows + i * bytes, bytes);
}

// Where each row's first `kept` values are, once it is sorted. Equal ones keep their order, and NaN is the largest.
struct ranking {
    int64_t *places;
    const void *x;
    int64_t rows, width, kept, type, descending;
};

struct entry {
    int64_t key, place;
};

static int earlier(const void *a, const void *b) {
    const struct entry *x = a, *y = b;
    return x->key != y->key ? (x->key < y->key ? -1 : 1) : x->place < y->place ? -1 : 1;
}

INLINE int64_t key_at(const struct ranking *p, int64_t at) {
    int64_t key;
    if (p->type == INT64) {
        key = ((const int64_t *)p->x)[at];
    } else {
        const float x = float_at(FLOAT32, p->x, at);
        key = x != x ? INT32_MAX : x < 0 ? -(int64_t)bits_of(-x) : bits_of(fabsf(x));
    }
    return p->descending ? ~key : key;
}

void rank_step(const struct ranking *p, struct worker *worker) {
    enum { MAX_INSERTED = 32 };
    const int64_t each = ceil_div(TASK_FLOATS / 16, p->width), kept = p->kept;
    EACH_TASK(task, worker, ceil_div(p->rows, each)) {
        struct entry few[MAX_INSERTED + 1];
        struct entry *best = kept > MAX_INSERTED ? (struct entry *)scratch(4 * p->width, &worker->crew->status) : few;
        for (int64_t row = task * each; best && row < least(p->rows, (task + 1) * each); row++) {
            for (int64_t i = 0; i < p->width; i++) {
                const struct entry next = {key_at(p, row * p->width + i), i};
                int64_t at = best == few ? least(i, kept) : i;
                for (; best == few && at > 0 && next.key < best[at - 1].key; at--) best[at] = best[at - 1];
                best[at] = next;
            }
            if (best != few) qsort(best, p->width, sizeof *best, earlier);
            for (int64_t i = 0; i < kept; i++) p->places[row * kept + i] = best[i].place;
        }
    }
}
