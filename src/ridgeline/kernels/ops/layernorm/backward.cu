// With n the normalised row and g = dy * weight, dx = (g - mean(g) - n mean(g n)) * scale. That is a sum along each
// row, and the weights' gradients are sums down each column, so each gets a launch that reads in its own direction.
//
// scratch: means = R, scales = R
// launch: rows<<<cdiv(R, 8), (32, 8)>>>
// launch: columns<<<cdiv(C, 32), (32, 16)>>>
#include "moments.cuh"

// `skip` may be null, or dx itself.
__global__ void rows(float* dx, float* means, float* scales, const float* dy, const float* x, const float* weight,
                     const float* skip, int R, int C, float eps) {
    const size_t row = blockIdx.x * blockDim.y + threadIdx.y, first = row * C;
    if (row >= R) return;
    const auto [mean, scale] = moments_of(x + first, C, eps);
    if (threadIdx.x == 0) means[row] = mean, scales[row] = scale;
    float plain = 0, along = 0;
    for (int i = threadIdx.x; i < C; i += WARP) {
        const float g = dy[first + i] * weight[i];
        plain += g, along += g * (x[first + i] - mean) * scale;
    }
    plain = across_lanes<Sum>(plain) / C, along = across_lanes<Sum>(along) / C;
    for (int i = threadIdx.x; i < C; i += WARP) {
        const float through = dy[first + i] * weight[i] - plain - (x[first + i] - mean) * scale * along;
        dx[first + i] = through * scale + (skip ? skip[first + i] : 0);
    }
}

__global__ void columns(float* dweight, float* dbias, const float* dy, const float* x, const float* means,
                        const float* scales, int R, int C) {
    const int column = blockIdx.x * WARP + threadIdx.x;
    float weighted = 0, plain = 0;
    for (size_t row = threadIdx.y; row < R && column < C; row += STRIPES) {
        const float d = dy[row * C + column];
        weighted += d * (x[row * C + column] - means[row]) * scales[row], plain += d;
    }
    weighted = across_stripes(weighted), plain = across_stripes(plain);
    if (threadIdx.y == 0 && column < C) dweight[column] += weighted, dbias[column] += plain;
}
