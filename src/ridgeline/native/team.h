// Runs a function on a team of threads from torch's own OpenMP runtime.
// A second runtime would bring a second pool of spinning threads to fight the first for cores.
#pragma once

typedef void team_body(void *shared, int rank, int size);

#if defined(_OPENMP) || defined(TEAM_GOMP)
// Declared here because Apple's compiler ships no omp.h.
int omp_get_thread_num(void);
int omp_get_num_threads(void);

struct team_call {
    team_body *body;
    void *shared;
};

static inline void team_member(void *argument) {
    const struct team_call *call = argument;
    call->body(call->shared, omp_get_thread_num(), omp_get_num_threads());
}

#ifdef TEAM_GOMP
// Clang turns pragmas into calls to LLVM's runtime, but torch on Linux uses GNU's. So call that one
// as gcc would.
void GOMP_parallel(void (*member)(void *), void *argument, unsigned threads, unsigned flags);
#endif

static inline void team_run(int threads, team_body *body, void *shared) {
    struct team_call call = {body, shared};
#ifdef TEAM_GOMP
    GOMP_parallel(team_member, &call, (unsigned)threads, 0);
#else
#pragma omp parallel num_threads(threads)
    team_member(&call);
#endif
}

#else
static inline void team_run(int threads, team_body *body, void *shared) {
    (void)threads;
    body(shared, 0, 1);
}
#endif
