// Closer together near zero, where most weights are: Lloyd's levels for normal values, in groups of 16.
#pragma once

#include <stdint.h>

static const int8_t LEVELS[16] = {2, 6, 10, 14, 19, 24, 30, 37, -2, -6, -10, -14, -19, -24, -30, -37};
enum { LARGEST_MULTIPLIER = 127, LARGEST_WEIGHT = 37 * LARGEST_MULTIPLIER };
