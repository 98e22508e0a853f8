// Rung "fp32": the weights are packed once, so a call only streams them, and the bias is added in registers.
#include "simd.h"

typedef float weight;

INLINE vec widen(const weight *w) { return load(w); }

#include "panels.h"
