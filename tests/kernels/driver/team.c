// OpenMP's team from plain threads, whose starts and ends the thread sanitizer can see.
#include <pthread.h>

struct member {
    void (*body)(void *);
    void *argument;
    int rank, size;
};

static _Thread_local struct member me;

int omp_get_thread_num(void) { return me.rank; }
int omp_get_num_threads(void) { return me.size; }

static void *join_in(void *member) {
    me = *(struct member *)member;
    me.body(me.argument);
    return NULL;
}

void GOMP_parallel(void (*body)(void *), void *argument, unsigned threads, unsigned flags) {
    pthread_t ids[threads];
    struct member members[threads];
    for (unsigned i = 0; i < threads; i++) {
        members[i] = (struct member){body, argument, (int)(i + 0 * flags), (int)threads};
        pthread_create(ids + i, NULL, join_in, members + i);
    }
    for (unsigned i = 0; i < threads; i++) pthread_join(ids[i], NULL);
}
