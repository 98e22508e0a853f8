// dx may be dy.
//
// launch: gelu_backward<<<cdiv(count, 4 * 256), 256>>>
#include "elementwise.cuh"
#include "formulas.cuh"

__global__ void gelu_backward(float* dx, const float* dy, const float* x, size_t count, bool approximate) {
    map_in_fours(dx, count, [=](float d, float value) { return d * slope_of(value, approximate); }, dy, x);
}
