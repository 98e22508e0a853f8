// Rung "fp32": the weights are packed once, so a call only streams them, and the bias is added in registers.
#include "tile.h"

#define STORED_AS_FLOATS
enum { GROUP = 1, GROUP_BYTES = NR * 4, ONE_ROW_STREAMS = 4 };

INLINE vec widen(const char *group, int step, int j) { return (void)step, load(group + j * VECTOR_BYTES); }

#include "panels.h"
