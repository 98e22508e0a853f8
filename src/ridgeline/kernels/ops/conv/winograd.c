// Rung "winograd": a 3x3 filter gives a 2x2 patch of outputs in 16 multiplies, where the direct way takes 36.
// That is Winograd's F(2x2, 3x3), as Lavin and Gray (2016) apply it: with d a 4x4 patch of the image and g a filter,
//
//   y = A^T [(G g G^T) * (B^T d B)] A
//
// Summed over the channels, each of the 16 products is a matmul. Filters are transformed as they are read.
// Other sizes of filter go the direct way.
#define WINDOWS
#include "in_place.h"
#include "planes.h"

enum { CHANNELS = 64, PATCHES = 54 };  // to a slice, and to a task: B^T d B then takes 216 KB of L2
enum { D_PLANE = PATCHES * CHANNELS + LINE, G_PLANE = CHANNELS * NR + LINE };  // each starts in another cache set

struct patch {
    int64_t image, top, left;
};

INLINE struct patch patch_at(const struct product *p, int64_t index) {
    const int64_t down = ceil_div(p->height, 2), across = ceil_div(p->width, 2);
    return (struct patch){index / across / down, index / across % down * 2, index % across * 2};
}

static void transform_patch(float *to, const struct product *p, struct patch at, int64_t k, int64_t depth) {
    static const float ZEROS[CHANNELS];
    const float *from[4][4];
    for (int u = 0; u < 4; u++)
        for (int v = 0; v < 4; v++) {
            const int64_t i = at.top + u - p->padding[0], j = at.left + v - p->padding[1];
            const bool inside = i >= 0 && i < p->extent[0] && j >= 0 && j < p->extent[1];
            from[u][v] = inside ? p->x + at.image * p->x_image + i * p->x_tap[0] + j * p->x_tap[1] + k : ZEROS;
        }
    ROLLED for (int64_t c = 0; c < depth; c += LANES) {
        vec t[4][4];
        UNROLL for (int v = 0; v < 4; v++) {
            const vec d1 = load(from[1][v] + c), d2 = load(from[2][v] + c);
            t[0][v] = load(from[0][v] + c) - d2, t[1][v] = d1 + d2, t[2][v] = d2 - d1,
                t[3][v] = d1 - load(from[3][v] + c);
        }
        UNROLL for (int u = 0; u < 4; u++) {
            const vec row[4] = {t[u][0] - t[u][2], t[u][1] + t[u][2], t[u][2] - t[u][1], t[u][1] - t[u][3]};
            UNROLL for (int v = 0; v < 4; v++) store(to + (4 * u + v) * D_PLANE + c, row[v]);
        }
    }
}

// G's halves are left to the output's transform, which has fewer values to scale.
static void transform_filters(float *to, const struct product *p, int64_t panel, int64_t k, int64_t depth) {
    enum { RUN = 16 };  // channels, whose taps stay in L1
    float taps[RUN * 9 * NR];
    for (int64_t first = 0; first < depth; first += RUN) {
        panel_of(p, panel, (k + first) * 9, RUN * 9, taps);
        ROLLED for (int64_t at = 0; at < RUN * NR; at += LANES) {
            const float *g = taps + at / NR * 9 * NR + at % NR;
            vec t[4][3];
            UNROLL for (int v = 0; v < 3; v++) {
                const vec g0 = load(g + v * NR), g1 = load(g + (3 + v) * NR), g2 = load(g + (6 + v) * NR);
                t[0][v] = g0, t[1][v] = (g0 + g2) + g1, t[2][v] = (g0 + g2) - g1, t[3][v] = g2;
            }
            UNROLL for (int u = 0; u < 4; u++) {
                const vec ends = t[u][0] + t[u][2], row[4] = {t[u][0], ends + t[u][1], ends - t[u][1], t[u][2]};
                UNROLL for (int v = 0; v < 4; v++) store(to + (4 * u + v) * G_PLANE + first * NR + at, row[v]);
            }
        }
    }
}

// `sums` is [patches][16][NR].
INLINE void multiply_plane(const int rows, float *sums_at, const float *d, const float *g, int64_t depth, bool add) {
    vec sums[MR][NV], row[NV];
    clear_tile(sums, rows);
    ROLLED for (const float *end = d + depth; d < end; d += TURN, g += TURN * NR) {
        UNROLL for (int step = 0; step < TURN; step++) {
            load_row(row, g + step * NR);
            outer_product(sums, rows, d + step, CHANNELS, row);
        }
    }
    write_tile(sums_at, 16 * NR + LINE, sums, rows, NR, add);
}

static void write_patch(const struct product *p, struct patch at, int64_t panel, const float *m) {
    vec pixels[2][2][NV];
    UNROLL for (int j = 0; j < NV; j++) {
        vec t[2][4];
        UNROLL for (int v = 0; v < 4; v++) {
            const float *column = m + v * NR + j * LANES;
            const vec m1 = load(column + 4 * NR), m2 = load(column + 8 * NR);
            t[0][v] = load(column) + (m1 + m2) * 0.5f, t[1][v] = (m1 - m2) * 0.5f - load(column + 12 * NR);
        }
        UNROLL for (int u = 0; u < 2; u++) {
            pixels[u][0][j] = t[u][0] + (t[u][1] + t[u][2]) * 0.5f;
            pixels[u][1][j] = (t[u][1] - t[u][2]) * 0.5f - t[u][3];
        }
    }
    UNROLL for (int u = 0; u < 2; u++) {
        if (at.top + u == p->height) break;
        const int64_t pixel = (at.image * p->height + at.top + u) * p->width + at.left, left = panel * NR;
        const struct place place =
            {pixel * p->y_row + left, p->y_row, left, least(2, p->width - at.left), least(NR, p->N - left)};
        if (place.rows == 2) finish_tile(pixels[u], 2, &p->epilogue, p->y, place, false);
        else finish_tile(pixels[u], 1, &p->epilogue, p->y, place, false);
    }
}

static void convolve_patches(const struct product *p, int64_t first, int64_t count, int64_t left, int64_t right,
                             float *d) {
    enum { SUMS = 16 * NR + LINE };
    float *g = d + 16 * D_PLANE, *all_sums = g + 16 * G_PLANE;
    for (int64_t k = 0; k < p->K; k += CHANNELS) {
        const int64_t depth = least(CHANNELS, p->K - k);
        const bool last = k + depth == p->K;
        for (int64_t i = 0; i < count; i++) transform_patch(d + i * CHANNELS, p, patch_at(p, first + i), k, depth);
        for (int64_t panel = left; panel < right; panel++) {
            float *sums = all_sums + (p->K > CHANNELS ? panel - left : 0) * count * SUMS;
            transform_filters(g, p, panel, k, depth);
            const bool wraps = panel + 1 == right;
            const struct lines next =
                stored_at(p, wraps ? left : panel + 1, (wraps && !last ? k + depth : k) * 9, depth * 9);
            const int64_t pace = ceil_div(next.count, 16 * ceil_div(count, MR));
            for (int64_t plane = 0, line = 0; plane < 16; plane++)
                for (int64_t i = 0, rows; i < count; i += rows) {
                    for (const int64_t stop = least(line + pace, next.count); line < stop; line++)
                        prefetch_l2(next.base, line % NR * next.across + line / NR * next.along);
                    FOR_HEIGHT(rows = next_rows(count - i), multiply_plane, sums + i * SUMS + plane * NR,
                               d + plane * D_PLANE + i * CHANNELS, g + plane * G_PLANE, depth, k > 0);
                }
            for (int64_t i = 0; last && i < count; i++) write_patch(p, patch_at(p, first + i), panel, sums + i * SUMS);
        }
    }
}

// The stride is 1, the channels are a multiple of 16, and a filter is [channels, 3, 3].
void winograd_step(const struct product *p, struct worker *worker) {
    const int64_t patches = p->M / (p->height * p->width) * ceil_div(p->height, 2) * ceil_div(p->width, 2);
    const int64_t down = ceil_div(patches, PATCHES), panels = ceil_div(p->N, NR);
    int64_t across = ceil_div(p->N, 128);
    while (down * across % worker->size && down * across < 8 * worker->size && across < panels) across++;
    EACH_TASK(task, worker, down * across) {
        const int64_t band = task / across, part = task % across, first = patches * band / down;
        const int64_t sums = ceil_div(panels, across) * PATCHES * (16 * NR + LINE);
        float *memory = scratch(16 * (D_PLANE + G_PLANE) + sums, &worker->crew->status);
        if (memory)
            convolve_patches(p, first, patches * (band + 1) / down - first, panels * part / across,
                             panels * (part + 1) / across, memory);
    }
}

static void either_step(const void *arguments, struct worker *worker) {
    const struct product *p = arguments;
    const struct grid grid = grid_of(p, worker->size);
    if (p->taps[0] == 3 && p->K % 16 == 0) winograd_step(p, worker);
    else EACH_TASK(task, worker, grid.tasks) multiply_part(p, grid, task, worker);
}

int conv(float *y, const float *x, const float *weight, int64_t N, int64_t C, int64_t H, int64_t W, int64_t F,
         int64_t S, int threads) {
    return convolve_planes(either_step, y, x, weight, N, C, H, W, F, S, threads);
}
