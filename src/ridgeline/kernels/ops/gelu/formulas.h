// Both GELUs as an exponent, a power of two, and a last step: no erf, no tanh and no branch.
#include "exp.h"

// The CDF's tail, Phi(-|x|), has a logarithm so smooth that a polynomial fits it. This one is minimax for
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

INLINE vec erf_finish(vec x, vec tail) { return x * choose(x > 0, 1 - tail, tail); }

// (1 + tanh u) / 2 = 1 / (1 + e^(-2u)), with u = sqrt(2 / pi) (x + 0.044715 x^3).
INLINE vec tanh_exponent(vec x) {
    const float factor = -2 * 0.79788456f * LOG2_E;
    return smaller(splat(128), x * (x * x * (factor * 0.044715f) + factor));  // 2^128 is infinite
}

INLINE vec tanh_finish(vec x, vec power) { return x / (1 + power); }
