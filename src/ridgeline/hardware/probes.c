// Loops that do nothing but arithmetic, or nothing but move memory. Python times them.
// Built once for each vector width (VECTOR_BYTES), because wider is not always faster.
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "team.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#if defined(__clang__)  // without this, clang splits 512-bit vectors in two
#pragma clang attribute push(__attribute__((min_vector_width(VECTOR_BYTES * 8))), apply_to = function)
#endif

typedef float vec __attribute__((vector_size(VECTOR_BYTES)));
enum { LANES = VECTOR_BYTES / sizeof(float) };

#define UNROLL _Pragma("GCC unroll 32")

// Tells the compiler that a register is read and rewritten, so it can't merge or drop the work on it.
#if defined(__x86_64__)
#define OPAQUE(value) __asm__ volatile("" : "+v"(value))
#elif defined(__aarch64__)
#define OPAQUE(value) __asm__ volatile("" : "+w"(value))
#else
#define OPAQUE(value) __asm__ volatile("" : "+m"(value))
#endif

// ---- Arithmetic ----

// A core is full when independent chains >= FMA pipes x latency: 2 x 5 on x86, 4 x 4 on Arm.
#if defined(__aarch64__)
enum { CHAINS = 24 };
#else
enum { CHAINS = 12 };
#endif
enum { FMA_STEPS = 4096 };  // a block: about 10 microseconds

struct fma_job {
    int64_t blocks_left;
};

static void fma_member(void *shared, int rank, int size) {
    (void)rank, (void)size;
    struct fma_job *job = shared;
    vec sums[CHAINS], a = (vec){0} + 1.0f, b = (vec){0} + 1e-6f;  // never denormal, never infinite
    OPAQUE(a);
    OPAQUE(b);
    UNROLL for (int chain = 0; chain < CHAINS; chain++) sums[chain] = a;
    // Threads take blocks as they go, so that slow cores don't hold back fast ones.
    while (__atomic_fetch_sub(&job->blocks_left, 4, __ATOMIC_RELAXED) > 0) {
        for (int step = 0; step < 4 * FMA_STEPS; step++) {
            UNROLL for (int chain = 0; chain < CHAINS; chain++) {
                OPAQUE(a);
                sums[chain] += a * b;
            }
        }
    }
    UNROLL for (int chain = 0; chain < CHAINS; chain++) {
        vec sum = sums[chain];
        OPAQUE(sum);
    }
}

// Returns the FLOPs done.
int64_t probe_fma(int threads, int64_t rounds) {
    const int64_t blocks = 4 * rounds * threads;
    struct fma_job job = {blocks};
    team_run(threads, fma_member, &job);
    return blocks * FMA_STEPS * CHAINS * LANES * 2;
}

// ---- Memory ----

enum traffic { READ, COPY, COPY_STREAMING, UPDATE };

// A turn of each loop covers 512 bytes, in one run or split over streams that lie far apart.
// Prefetchers follow each stream separately, so several keep more misses in flight than one.
enum { TURN = 512 / VECTOR_BYTES };

#define EACH_VECTOR(count, streams, at)                                       \
    for (size_t base = 0; base < (count) / (streams); base += TURN / (streams)) \
        UNROLL for (size_t k = 0, at = base; k < TURN;                        \
                    k++, at = base + k / (TURN / (streams)) * ((count) / (streams)) + k % (TURN / (streams)))

static inline void store_streaming(vec *to, vec value) {
#if defined(__x86_64__) && VECTOR_BYTES == 64
    _mm512_stream_ps((float *)to, value);
#elif defined(__x86_64__) && VECTOR_BYTES == 32
    _mm256_stream_ps((float *)to, value);
#elif defined(__x86_64__)
    _mm_stream_ps((float *)to, value);
#else
    *to = value;  // Arm cores spot a streaming write themselves
#endif
}

static inline __attribute__((always_inline)) void pass(vec *data, size_t count, enum traffic kind,
                                                       const size_t streams) {
    const size_t half = count / 2;
    switch (kind) {
    case READ:
        EACH_VECTOR(count, streams, at) {
            vec value = data[at];
            OPAQUE(value);
        }
        break;
    case COPY:
        EACH_VECTOR(half, streams, at) {
            vec value = data[at];
            OPAQUE(value);  // or the loop becomes a call to memcpy
            data[half + at] = value;
        }
        break;
    case COPY_STREAMING:  // skips reading the destination into cache before overwriting it
        EACH_VECTOR(half, streams, at) store_streaming(&data[half + at], data[at]);
        break;
    case UPDATE:
        EACH_VECTOR(count, streams, at) data[at] = -data[at];
        break;
    }
    __asm__ volatile("" ::: "memory");  // each pass really happens
}

struct memory_job {
    char *buffer;
    int64_t stride, bytes, passes;  // each thread works on `bytes` at the start of its own `stride`
    int threads, kind, streams;
};

static void memory_member(void *shared, int rank, int size) {
    const struct memory_job job = *(struct memory_job *)shared;
    const size_t count = (size_t)job.bytes / sizeof(vec);
    for (int share = rank; share < job.threads; share += size) {  // the team may be smaller than asked
        vec *data = (vec *)(job.buffer + share * job.stride);
        if (job.streams == 1)
            for (int64_t i = 0; i < job.passes; i++) pass(data, count, job.kind, 1);
        else
            for (int64_t i = 0; i < job.passes; i++) pass(data, count, job.kind, 4);
    }
    __atomic_thread_fence(__ATOMIC_SEQ_CST);  // streaming stores have landed before the clock stops
}

// `bytes` is a multiple of 1024 and `streams` is 1 or 4. Returns the bytes read plus those written.
int64_t probe_memory(int threads, char *buffer, int64_t stride, int64_t bytes, int kind, int streams,
                     int64_t passes) {
    struct memory_job job = {buffer, stride, bytes, passes, threads, kind, streams};
    team_run(threads, memory_member, &job);
    return threads * passes * bytes * (kind == UPDATE ? 2 : 1);
}

static void touch_member(void *shared, int rank, int size) {
    const struct memory_job *job = shared;
    for (int share = rank; share < job->threads; share += size)
        memset(job->buffer + share * job->stride, 0x3f, (size_t)job->stride);
}

// Each thread faults in its own share, which puts the pages on its own memory node.
// The fill isn't zero, which some CPUs store faster than real data.
void probe_touch(int threads, char *buffer, int64_t stride) {
    struct memory_job job = {.buffer = buffer, .stride = stride, .threads = threads};
    team_run(threads, touch_member, &job);
}

#if defined(__clang__)
#pragma clang attribute pop
#endif
