// A step is a kernel that a running team of threads enters together, so that a whole model needs only one team.
// Its arguments are a struct whose fields all take eight bytes, which Python fills by their names.
#pragma once

#include <sched.h>

#include "simd.h"
#include "tasks.h"

enum status { DONE, NO_MEMORY, BAD_INDEX, OTHER_BRANCH };

struct crew {
    _Alignas(64) int64_t finished;  // tasks, of all loops so far
    _Alignas(64) int status;
    struct {
        _Alignas(64) uint64_t claimed;  // a loop's number in the upper half, and how many of its tasks in the lower
    } queue[MAX_THREADS];
};

struct worker {
    struct crew *crew;
    int rank, size, turn;
    uint64_t loop;
    int64_t issued, finished;  // by all so far, and by this thread since the last meeting
};

typedef void step_body(const void *arguments, struct worker *);

// As in `run_tasks`, a thread takes its own run of tasks and then helps the others. Every thread must go through every
// loop to its end, with the same count. One that is late may read only the arguments until it has a task.
static inline bool next_task(struct worker *w, int64_t tasks, int64_t *task) {
    for (; w->turn < w->size; w->turn++) {
        const int owner = (w->rank + w->turn) % w->size;
        const int64_t first = ceil_div(tasks * owner, w->size), end = ceil_div(tasks * (owner + 1), w->size);
        uint64_t *claimed = &w->crew->queue[owner].claimed, seen = __atomic_load_n(claimed, __ATOMIC_RELAXED);
        while (seen >> 32 <= w->loop) {
            const uint32_t taken = seen >> 32 == w->loop ? (uint32_t)seen : 0;
            if ((*task = first + taken) >= end) break;
            const uint64_t mine = w->loop << 32 | (taken + 1);
            if (__atomic_compare_exchange_n(claimed, &seen, mine, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
                return w->finished++, true;
        }
    }
    w->turn = 0, w->loop++, w->issued += tasks;
    return false;
}

#define EACH_TASK(task, worker, tasks) for (int64_t task; next_task(worker, tasks, &task);)

// Waits for the tasks and not for the threads, so one that is asleep or has lost its core holds up nobody.
static inline int meet(struct worker *w) {
    if (w->finished) __atomic_fetch_add(&w->crew->finished, w->finished, __ATOMIC_RELEASE);
    w->finished = 0;
    for (int spins = 0; __atomic_load_n(&w->crew->finished, __ATOMIC_ACQUIRE) < w->issued; spins++) {
        if (spins > 4000) sched_yield();
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    }
    return __atomic_load_n(&w->crew->status, __ATOMIC_RELAXED);
}

INLINE void give_up(struct worker *w, enum status why) { __atomic_store_n(&w->crew->status, why, __ATOMIC_RELAXED); }

// For work on independent rows, each of which reads `width` floats.
static inline void share_rows(struct worker *w, int64_t rows, int64_t width, rows_body *body, const void *job) {
    const int64_t enough = ceil_div(TASK_FLOATS / 4, most(width, 1)), each = most(enough, rows / (8 * w->size));
    EACH_TASK(task, w, ceil_div(rows, each)) body(job, task * each, least(rows, (task + 1) * each));
}

struct step_call {
    step_body *body;
    const void *arguments;
    struct crew crew;
};

static inline void enter_step(void *shared, int rank, int size) {
    struct step_call *call = shared;
    call->body(call->arguments, &(struct worker){.crew = &call->crew, .rank = rank, .size = size});
}

// Starts a team for one step.
static inline int run_step(int threads, step_body *body, const void *arguments) {
    struct step_call call;
    threads = (int)least(threads, MAX_THREADS);
    call.body = body, call.arguments = arguments, call.crew.finished = 0, call.crew.status = DONE;
    for (int i = 0; i < most(threads, 1); i++) call.crew.queue[i].claimed = 0;
    if (threads > 1) team_run(threads, enter_step, &call);
    else enter_step(&call, 0, 1);
    return call.crew.status;
}
