// Replays plans for another process. Each comes as int64 counts and arrays: its memory, its numbers and its code.
// Each block of memory is an allocation of exactly its size. The status and the blocks are sent back.
#include <stdio.h>
#include <stdlib.h>

#include "check.h"

#define STEPS(f)                                                                                                      \
    f(linear_step_streamed) f(direct_step) f(winograd_step) f(windows_step) f(attention_step) f(map_step) f(take_step) \
    f(put_step) f(rank_step) f(axis_step) f(softmax_step) f(layernorm_step) f(rmsnorm_step) f(branch_step)
#define DECLARE(name) void name(void);
#define ADDRESS(name) name,
STEPS(DECLARE)
static void (*const FUNCTIONS[])(void) = {STEPS(ADDRESS)};

int replay_plan(const int32_t *code, int64_t length, const int64_t *numbers, int threads);

static void *received(int64_t bytes) {
    void *to = malloc(bytes);
    if ((int64_t)fread(to, 1, bytes, stdin) != bytes) exit(2);
    return to;
}

int serve_plans(void) {
    for (int64_t counts[3]; fread(counts, sizeof counts, 1, stdin);) {
        int64_t *bytes = received(8 * counts[0]), *numbers = received(8 * counts[1]), *homes = received(8 * counts[1]);
        int32_t *code = received(4 * counts[2]);
        char *blocks[counts[0]];
        FOR(i, counts[0]) blocks[i] = received(bytes[i]);
        // A number is itself, an offset into a block, or one of FUNCTIONS.
        FOR(i, counts[1]) {
            if (homes[i] >= 0) numbers[i] += (int64_t)blocks[homes[i]];
            if (homes[i] == -2) numbers[i] = (int64_t)FUNCTIONS[numbers[i]];
        }
        putchar(replay_plan(code, counts[2], numbers, 3));
        FOR(i, counts[0]) fwrite(blocks[i], 1, bytes[i], stdout), free(blocks[i]);
        fflush(stdout);
        free(bytes), free(numbers), free(homes), free(code);
    }
    return 0;
}
