// Rounds weights for int4.c. Each group tries several multipliers, and keeps the one with the least squared error.
// Rounding the result again changes nothing: the multipliers that would give no error are among those tried.
#include "int4_levels.h"
#include "tasks.h"
#include "tile.h"
#include "transpose.h"

struct job {
    uint8_t *panels;
    const float *w, *scales;
    int64_t K;
};

INLINE vec nearest_level(vec size) {
    vec level = splat(LEVELS[0]);
    UNROLL for (int n = 1; n < 8; n++)
        level = choose(size > 0.5f * (LEVELS[n - 1] + LEVELS[n]), splat(LEVELS[n]), level);
    return level;
}

INLINE vec rounded(vec x) { return x + 0x1.8p23f - 0x1.8p23f; }

// The lanes are columns, and `w` counts in their scales.
static void round_group(uint8_t *codes, uint8_t *multipliers, const vec w[16]) {
    static const float TOP_LEVEL_AT[] = {37, 39.5f, 38.2f, 35.8f, 34.5f, 33, 30, 24};
    vec peak = {0}, best = {0}, least_error = splat(INFINITY);
    for (int k = 0; k < 16; k++) peak = larger(magnitude(w[k]), peak);
    for (int n = 0; n < 8; n++) {
        vec tried = smaller(splat(LARGEST_MULTIPLIER), larger(splat(1), rounded(peak / TOP_LEVEL_AT[n]))), error = {0};
        const vec inverse = 1 / tried;
        for (int k = 0; k < 16; k++) {
            const vec off = nearest_level(magnitude(w[k]) * inverse) * tried - magnitude(w[k]);
            error += choose(w[k] == 0, (vec){0}, off * off);  // or padding would count
        }
        best = choose(error < least_error, tried, best), least_error = smaller(error, least_error);
    }
    best = choose(peak > LARGEST_WEIGHT - 0.5f, splat(LARGEST_MULTIPLIER), best);  // which keeps the column's scale
    for (int lane = 0; lane < LANES; lane++) multipliers[lane] = peak[lane] < 1 ? 0 : (uint8_t)best[lane];
    for (int half = 0; half < 2; half++) {
        uvec word = {0};
        for (int k = 0; k < 8; k++) {
            const vec size = magnitude(w[8 * half + k]) / best;
            uvec code = (uvec)(w[8 * half + k] < 0) & 8;
            UNROLL for (int n = 1; n < 8; n++) code -= (uvec)(size > 0.5f * (LEVELS[n - 1] + LEVELS[n]));
            word |= code << (k % 2 * 16 + k / 2 % 2 * 8 + k / 4 * 4);
        }
        memcpy(codes + half * NR * 4, &word, sizeof word);
    }
}

static void round_panel(void *shared, int64_t panel, int rank) {
    (void)rank;
    const struct job *job = shared;
    for (int64_t j = 0; j < NR; j += LANES) {
        const vec scale = load(job->scales + panel * NR + j), divisor = choose(scale > 0, scale, splat(1));
        for (int64_t k = 0; k < job->K; k += 16) {
            float steps[16 * LANES];
            vec w[16];
            transpose(steps, LANES, job->w + (panel * NR + j) * job->K + k, job->K, LANES, 16);
            for (int step = 0; step < 16; step++) w[step] = load(steps + step * LANES) / divisor;
            uint8_t *group = job->panels + (panel * job->K + k) / 16 * NR * 9;
            round_group(group + j * 4, group + NR * 8 + j, w);
        }
    }
}

void int4_levels(int8_t *levels) { memcpy(levels, LEVELS, sizeof LEVELS); }

// w is [count * NR, K], with K a multiple of 16.
void round_to_int4(uint8_t *panels, const float *w, const float *scales, int64_t count, int64_t K, int threads) {
    run_tasks(threads, count, round_panel, &(struct job){panels, w, scales, K});
}
