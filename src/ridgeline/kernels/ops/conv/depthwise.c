// Windows in which each channel keeps to itself: depthwise convolution, and pooling. The channels are last, so they
// fill the lanes. Neighbouring pixels share each load of a weight.
#include "epilogue.h"
#include "steps.h"

struct windows {
    float *y;
    const float *x, *w;  // w is [taps][C]. Without it, a window gives its largest value
    int64_t images, C, sizes[2], extent[2], taps[2], stride[2], dilation[2], padding[2];  // of y, and of x
    struct epilogue epilogue;
};

enum { PIXELS = 4 };

struct span {  // of the taps that lie within the image
    int64_t origin, first, end;
};

INLINE struct span span_at(const struct windows *p, int axis, int64_t i) {
    const int64_t origin = i * p->stride[axis] - p->padding[axis], apart = p->dilation[axis], taps = p->taps[axis];
    if (origin >= 0 && origin + (taps - 1) * apart < p->extent[axis]) return (struct span){origin, 0, taps};
    const int64_t first = ceil_div(most(0, -origin), apart), end = ceil_div(most(0, p->extent[axis] - origin), apart);
    return (struct span){origin, first, least(taps, end)};
}

INLINE void some_channels(const int pixels, const bool weighted, const bool whole, const struct windows *p,
                          const float *image, struct span down, struct span across, int64_t at, int64_t c) {
    const int64_t C = p->C, next = p->stride[1] * C, left = whole ? NR : C - c;
    vec sums[MR][NV], w[NV];
    EACH_SUM(i, j, pixels) sums[i][j] = splat(weighted ? 0 : -INFINITY);
    ROLLED for (int64_t u = down.first; u < down.end; u++) {
        const int64_t line = (down.origin + u * p->dilation[0]) * p->extent[1] + across.origin;
        ROLLED for (int64_t v = across.first; v < across.end; v++) {
            const float *x = image + (line + v * p->dilation[1]) * C + c;
            UNROLL for (int j = 0; j < NV; j++) {
                if (j * LANES >= left) break;
                if (weighted) w[j] = load_up_to(p->w + (u * p->taps[1] + v) * C + c + j * LANES, left - j * LANES);
                UNROLL for (int i = 0; i < pixels; i++) {
                    const vec value = load_up_to(x + i * next + j * LANES, left - j * LANES);
                    sums[i][j] = weighted ? sums[i][j] + value * w[j]
                        : choose(value != value, value, larger(value, sums[i][j]));
                }
            }
        }
    }
    finish_tile(sums, pixels, &p->epilogue, p->y, (struct place){at + c, C, c, pixels, left}, false);
}

INLINE void one_line(const bool weighted, const struct windows *p, int64_t line) {
    const float *image = p->x + line / p->sizes[0] * p->extent[0] * p->extent[1] * p->C;
    const struct span down = span_at(p, 0, line % p->sizes[0]);
    const int64_t whole = p->C / NR * NR;
    for (int64_t j = 0, pixels; j < p->sizes[1]; j += pixels) {
        const struct span across = span_at(p, 1, j);
        const bool inside =
            !across.first && j + PIXELS <= p->sizes[1] && span_at(p, 1, j + PIXELS - 1).end == p->taps[1];
        const int64_t at = (line * p->sizes[1] + j) * p->C;
        pixels = inside ? PIXELS : 1;
        for (int64_t c = 0; c < whole; c += NR) {
            if (inside) some_channels(PIXELS, weighted, true, p, image, down, across, at, c);
            else some_channels(1, weighted, true, p, image, down, across, at, c);
        }
        for (int64_t i = 0; whole < p->C && i < pixels; i++)
            some_channels(1, weighted, false, p, image, down, span_at(p, 1, j + i), at + i * p->C, whole);
    }
}

static void some_lines(const void *job, int64_t line, int64_t end) {
    const struct windows p = *(const struct windows *)job;
    for (; line < end; line++) {
        if (p.w) one_line(true, &p, line);
        else one_line(false, &p, line);
    }
}

void windows_step(const struct windows *p, struct worker *worker) {
    share_rows(worker, p->images * p->sizes[0], p->sizes[1] * p->C * p->taps[0], some_lines, p);
}
