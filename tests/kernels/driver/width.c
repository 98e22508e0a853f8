#include "simd.h"

const int WIDTH_BYTES = VECTOR_BYTES;
#ifdef X86
const int64_t STREAMED_FLOATS = UNCACHED_FLOATS;
#else
const int64_t STREAMED_FLOATS = 0;
#endif
