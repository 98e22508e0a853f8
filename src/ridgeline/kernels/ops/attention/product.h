// The register tile's loop as attention needs it, forward and backward: both operands are read where they lie.
#include "tile.h"

enum { STEPS = 4 };  // to a turn of the loop

// sums += A B, where A has any strides and B's rows are `b_step` apart.
INLINE void accumulate(vec sums[][NV], const int rows, const float *a, int64_t a_row, int64_t a_step, const float *b,
                       int64_t b_step, int64_t depth) {
    vec row[NV];
    int64_t k = 0;
    ROLLED for (; k + STEPS <= depth; k += STEPS) {
        UNROLL for (int step = 0; step < STEPS; step++) {
            load_row(row, b + (k + step) * b_step);
            outer_product(sums, rows, a + (k + step) * a_step, a_row, row);
        }
    }
    ROLLED for (; k < depth; k++) {
        load_row(row, b + k * b_step);
        outer_product(sums, rows, a + k * a_step, a_row, row);
    }
}
