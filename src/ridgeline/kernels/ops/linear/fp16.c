// As bf16.c, for the checkpoints that come in fp16.
#include "elements.h"
#include "tile.h"

enum { GROUP = 1, GROUP_BYTES = NR * 2, ONE_ROW_STREAMS = 4 };

INLINE vec widen(const char *group, int step, int j) { return (void)step, load_as(FLOAT16, group, j * LANES); }

#include "panels.h"
