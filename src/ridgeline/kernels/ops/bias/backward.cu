// Adds each column's sum to the bias's gradient. A warp reads along a row, and the block's warps take rows in turn.
//
// launch: bias_backward<<<cdiv(C, 32), (32, 16)>>>
#include "reduce.cuh"

__global__ void bias_backward(float* dbias, const float* dy, int R, int C) {
    const int column = blockIdx.x * WARP + threadIdx.x;
    float sum = 0;
    for (size_t row = threadIdx.y; row < R && column < C; row += STRIPES) sum += dy[row * C + column];
    sum = across_stripes(sum);
    if (threadIdx.y == 0 && column < C) dbias[column] += sum;
}
