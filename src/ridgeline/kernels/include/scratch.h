// Working memory that a thread keeps between calls, since fresh pages cost more than a small kernel does.
#pragma once

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#ifndef HUGE_PAGE  // a small one leaves no slack for an overrun to hide in, under the address sanitizer
#define HUGE_PAGE (2 << 20)
#endif

static pthread_key_t scratch_key;  // only so that a thread's memory is freed when it ends
static pthread_once_t scratch_once = PTHREAD_ONCE_INIT;
static _Thread_local void *scratch_memory;
static _Thread_local size_t scratch_bytes;

static inline void create_scratch_key(void) { pthread_key_create(&scratch_key, free); }

// At least that many floats. Asking for no more than last time gives the same memory, with what it held.
// If memory has run out, it sets `status` to 1 and gives NULL.
static inline float *scratch(int64_t floats, int *status) {
    const size_t needed = (size_t)floats * sizeof(float), page = needed < HUGE_PAGE / 8 ? HUGE_PAGE / 8 : HUGE_PAGE;
    const size_t bytes = (needed / page + 1) * page;
    if (bytes > scratch_bytes) {
        void *memory;
        if (posix_memalign(&memory, page, bytes)) {
            __atomic_store_n(status, 1, __ATOMIC_RELAXED);
            return NULL;
        }
#ifdef MADV_HUGEPAGE
        // A huge page spreads evenly over the L2 cache's sets. Small ones land at random, and some sets overflow.
        if (page == HUGE_PAGE) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
        pthread_once(&scratch_once, create_scratch_key);
        pthread_setspecific(scratch_key, memory);
        free(scratch_memory);
        scratch_memory = memory, scratch_bytes = bytes;
    }
    return scratch_memory;
}
