// The exponential in eleven vector instructions. libm's takes one float at a time.
#pragma once

#include "simd.h"

#define LOG2_E 1.44269504f  // e^x = 2^(x log2 e)

// A gradient drops a probability below 2 to this power. It couldn't show in any float32 sum, and its products would
// be denormal, which some CPUs take a hundred cycles over.
#define NEGLIGIBLE_EXPONENT -60.0f

// 2^x for x up to 128, to 2e-7 of itself. NaN stays NaN, and all below -126.5 gives exactly 0.
// With n the nearest integer, 2^x = 2^n 2^(x - n): the first is a float's exponent, the second a polynomial.
INLINE vec power_of_two(vec x) {
    x = larger(splat(-127), x);
    const float rounder = 0x1.8p23f + 127;  // so large that adding it leaves n + 127 in the lowest bits
    const vec shifted = x + rounder;
    const vec r = x - (shifted - rounder);
    vec p = r * 0.00132647369f + 0.00967151657f;  // a minimax fit on [-1/2, 1/2]
    p = p * r + 0.0555073376f;
    p = p * r + 0.24022242f;
    p = p * r + 0.693146978f;
    p = p * r + 1;
    return p * (vec)((uvec)shifted << 23);
}

// The normal tail, Phi(-|x|), has a logarithm so smooth that a polynomial fits it. This one is minimax for
// GELU's absolute error, 6e-8, and beyond the fitted range it only falls.
INLINE vec erf_exponent(vec x) {
    const vec t = magnitude(x);
    vec p = t * -8.49844491e-07f + 1.51294604e-05f;
    p = p * t - 7.06358172e-05f;
    p = p * t - 0.000411296309f;
    p = p * t + 0.00740671998f;
    p = p * t - 0.0527155531f;
    p = p * t - 0.45914509f;
    p = p * t - 1.151111f;
    return p * t - 1;
}
