// Activations on whole vectors. Both GELUs are an exponent, a power of two, and a last step: no erf, tanh or branch.
#pragma once

#include "exp.h"

INLINE vec erf_finish(vec x, vec tail) { return x * choose(x > 0, 1 - tail, tail); }

// (1 + tanh u) / 2 = 1 / (1 + e^(-2u)), with u = sqrt(2 / pi) (x + 0.044715 x^3).
INLINE vec tanh_exponent(vec x) {
    const float factor = -2 * 0.79788456f * LOG2_E;
    return smaller(splat(128), x * (x * x * (factor * 0.044715f) + factor));  // 2^128 is infinite
}

INLINE vec tanh_finish(vec x, vec power) { return x / (1 + power); }

INLINE vec exponential(vec x) { return power_of_two(smaller(splat(128), x * LOG2_E)); }
INLINE vec erf_gelu(vec x) { return erf_finish(x, power_of_two(erf_exponent(x))); }
INLINE vec tanh_gelu(vec x) { return tanh_finish(x, power_of_two(tanh_exponent(x))); }
INLINE vec silu_exponent(vec x) { return smaller(splat(128), x * -LOG2_E); }
INLINE vec silu(vec x) { return tanh_finish(x, power_of_two(silu_exponent(x))); }
