// Shares numbered tasks among threads.
#pragma once

#include <stdint.h>

#include "team.h"

enum { MAX_THREADS = 256 };
typedef void task_body(void *job, int64_t task, int rank);  // no two threads have the same rank

struct task_queues {
    task_body *body;
    void *job;
    int count;
    struct {
        _Alignas(64) int64_t next;  // a cache line each, or threads would fight over it
        int64_t end;
    } queue[MAX_THREADS];
};

static inline void drain_queues(void *shared, int rank, int size) {
    (void)size;
    struct task_queues *all = shared;
    for (int turn = 0; turn < all->count; turn++) {
        const int owner = (rank + turn) % all->count;
        int64_t task;
        while ((task = __atomic_fetch_add(&all->queue[owner].next, 1, __ATOMIC_RELAXED)) < all->queue[owner].end)
            all->body(all->job, task, rank);
    }
}

// Each thread starts on its own run of tasks, whose data its cache may still hold from the last call.
// Then it helps the others, so that a slow or interrupted core doesn't hold up the rest.
static inline void run_tasks(int threads, int64_t tasks, task_body *body, void *job) {
    if (threads <= 1 || tasks <= 1) {
        for (int64_t task = 0; task < tasks; task++) body(job, task, 0);
        return;
    }
    struct task_queues all;
    all.body = body, all.job = job, all.count = threads < MAX_THREADS ? threads : MAX_THREADS;
    for (int i = 0; i < all.count; i++)
        all.queue[i].next = tasks * i / all.count, all.queue[i].end = tasks * (i + 1) / all.count;
    team_run(all.count, drain_queues, &all);  // however few the tasks: OpenMP ends the threads that a team leaves out
}

// A few microseconds of streaming or of multiply-adds: less isn't worth waking a thread for.
enum { TASK_FLOATS = 1 << 14, TASK_PRODUCTS = 1 << 18 };

// A sum over many rows or elements is cut into this many parts at most, whatever the number of threads, and the parts
// are added in order. So it rounds the same way every time, and a resumed training run repeats the original.
enum { MAX_PARTS = 32 };

typedef void rows_body(const void *job, int64_t first, int64_t end);

struct rows_job {
    rows_body *body;
    const void *job;
    int64_t rows, each;
};

static inline void rows_task(void *shared, int64_t task, int rank) {
    (void)rank;
    const struct rows_job *all = shared;
    const int64_t first = task * all->each, end = first + all->each;
    all->body(all->job, first, end < all->rows ? end : all->rows);
}

// For work on independent rows, each of which reads `width` floats.
static inline void run_rows(int threads, int64_t rows, int64_t width, rows_body *body, const void *job) {
    const int64_t enough = (TASK_FLOATS + width - 1) / width;
    const int64_t each = enough * (rows / enough / (16 * threads) + 1);  // up to 16 tasks a thread
    struct rows_job all = {body, job, rows, each};
    run_tasks(threads, (rows + all.each - 1) / all.each, rows_task, &all);
}
