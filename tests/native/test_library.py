import ctypes

import pytest
from support import require

from ridgeline import native

SOURCE = """#include <stdint.h>
#include "beside.h"
// int mixed(float out) { is no definition
int64_t mixed(float *restrict out, const int64_t sizes[2], const float scale,
              int64_t large, int small) {
    *out = scale * sizes[1];
    return large + small;
}
void nothing(void) {}
int narrow(short x) { return x; }
double wide(int x) { return x; }
static int hidden(int x) { return x; }
#if 0
int twice(int x) { return x; }
#else
int twice(float x) { return x; }
#endif
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    require("cc", "gcc", "clang")
    folder = tmp_path_factory.mktemp("library")
    (folder / "beside.h").write_text("float half(float x) { return x / 2; }")
    (folder / "unused.h").write_text("int half(int x) { return x / 2; }")
    (folder / "source.c").write_text(SOURCE)
    return native.load(folder / "source.c", folder=folder)


def test_the_types_are_those_of_the_definition(library):
    mixed, out = library.function("mixed"), ctypes.c_float()
    assert list(mixed.parameters) == ["out", "sizes", "scale", "large", "small"]
    assert mixed(ctypes.addressof(out), (ctypes.c_int64 * 2)(0, 3), 0.5, 2**40, -1) == 2**40 - 1
    assert (out.value, library.function("half")(3), library.function("nothing")()) == (1.5, 1.5, None)


@pytest.mark.parametrize("arguments", [(0, 0, 0.5, 1), (0, 0, 0.5, 1, 1, 1), (0, 0, 1, 0.5, 1)])
def test_a_call_that_doesnt_fit_never_reaches_the_c(library, arguments):
    with pytest.raises((TypeError, ctypes.ArgumentError)):
        library.function("mixed")(*arguments)


@pytest.mark.parametrize("name", ["narrow", "wide", "hidden", "twice", "absent"])
def test_a_definition_that_leaves_a_doubt_is_refused(library, name):
    with pytest.raises(native.BuildError, match=name):
        library.function(name)
