// Whether Python's dicts still hold the very objects that they did. A model has thousands, which its weights push out
// of the caches at every call. Python would touch each object to count a reference, and this touches only the dicts.
#include "simd.h"

typedef int dict_next(void *dict, intptr_t *position, void **key, void **value);  // PyDict_Next, so hold the GIL

// `seen` has each dict's keys and values and then a null, and has `room` places. Unless `record`, it is only read.
int same_entries(void *next, void *const *dicts, int64_t count, void **seen, int64_t room, int record) {
    void **const end = seen + room;
    for (int64_t i = 0; i < count; i++) {
        prefetch(dicts[least(i + 8, count - 1)], 0);
        void *entry[2];
        for (intptr_t position = 0; ((dict_next *)next)(dicts[i], &position, entry, entry + 1); seen += 2) {
            if (end - seen < 3) return false;
            if (record) memcpy(seen, entry, sizeof entry);
            if (seen[0] != entry[0] || seen[1] != entry[1]) return false;
        }
        if (seen == end || *seen++) return false;
    }
    return true;
}
