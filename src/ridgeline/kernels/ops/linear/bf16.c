// Rung "bf16": half the bytes to stream. The arithmetic stays fp32, and needs no bf16 instructions.
#include "elements.h"
#include "tile.h"

enum { GROUP = 1, GROUP_BYTES = NR * 2, ONE_ROW_STREAMS = 4 };

INLINE vec widen(const char *group, int step, int j) { return (void)step, load_as(BFLOAT16, group, j * LANES); }

#include "panels.h"
