// Runs a list of steps on one team of threads: for a CPU, what a CUDA graph is for a GPU.
//
// A plan is made once, and sizes and addresses change from call to call. So it holds no numbers but places in a table
// of them. A step is [its function's place, whether it must wait, its count of words], and then for each word of its
// arguments two places, whose numbers add up to it.
#include "steps.h"

enum { MAX_WORDS = 96 };

struct replay {
    const int32_t *code, *end;
    const int64_t *numbers;
};

static void run_steps(const void *arguments, struct worker *worker) {
    const struct replay *plan = arguments;
    int64_t words[MAX_WORDS];
    for (const int32_t *step = plan->code; step < plan->end; step += 3 + 2 * step[2]) {
        for (int i = 0; i < step[2]; i++) words[i] = plan->numbers[step[3 + 2 * i]] + plan->numbers[step[4 + 2 * i]];
        for (int line = 0; line < 8; line++) prefetch(step + 2 * step[2], line * LINE_BYTES);  // the weights evict it
        if (step[1] && meet(worker) != DONE) return;
        ((step_body *)plan->numbers[step[0]])(words, worker);
    }
}

int replay(const int32_t *code, int64_t length, const int64_t *numbers, int threads) {
    return run_step(threads, run_steps, &(struct replay){code, code + length, numbers});
}

// Where the model's Python branched on a tensor. The plan holds one branch, and stops if the other is due.
struct branch {
    const char *truth;
    int64_t taken;
};

void branch_step(const struct branch *p, struct worker *worker) {
    EACH_TASK(task, worker, 1) if (*p->truth != p->taken) give_up(worker, OTHER_BRANCH);
}
