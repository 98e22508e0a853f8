import pytest
from hypothesis import given
from hypothesis import strategies as st

from ridgeline.errors import InputError
from ridgeline.kernels.ops import PROBLEMS
from ridgeline.ladder.problems import find, parse_shape


@pytest.mark.parametrize(("typed", "name"), [(" MatMul", "matmul"), ("add_relu", "add-relu"), ("conv2d", "conv")])
def test_an_op_is_found_as_people_type_it(typed, name):
    assert find(typed).name == name


def test_an_unknown_op_lists_the_known_ones():
    with pytest.raises(InputError, match=r"add-relu, attention, conv, .* matmul, .* reduction or softmax"):
        find("fft")


@pytest.mark.parametrize(
    ("op", "text", "shape"),
    [
        ("matmul", None, (512, 512, 512)),
        ("matmul", "7", (7, 7, 7)),
        ("matmul", "2X3\u00d74", (2, 3, 4)),
        ("matmul", "[2, 3, 4]", (2, 3, 4)),
        ("softmax", " 5 9 ", (5, 9)),
        ("maxpool", "8", (8, 8, 2)),
        ("maxpool", "8x6", (8, 6, 2)),
        ("maxpool", "8x6x3", (8, 6, 3)),
    ],
)
def test_shapes(op, text, shape):
    assert parse_shape(PROBLEMS[op], text) == shape


@pytest.mark.parametrize("text", ["", "0", "-1", "1e3", "2.5", "2x3", "2x3x4x5", "2xx3x4", "MxKxN", "9" * 5000])
def test_a_bad_shape_names_the_axes(text):
    with pytest.raises(InputError, match="takes MxKxN"):
        parse_shape(PROBLEMS["matmul"], text)


@pytest.mark.parametrize(("op", "text"), [("maxpool", "1"), ("maxpool", "9x4x5"), ("conv", "1x1x9x2x1x3")])
def test_a_window_must_fit(op, text):
    with pytest.raises(InputError, match="doesn't fit"):
        parse_shape(PROBLEMS[op], text)


@given(st.sampled_from(list(PROBLEMS.values())), st.text("0123x, -.(", max_size=14))
def test_any_text_is_refused_or_gives_arrays_that_hold_something(problem, text):
    try:
        shape = parse_shape(problem, text)
    except InputError as error:
        assert "--shape" in str(error) or "window" in str(error)
    else:
        assert min(min(sizes) for sizes in problem.arrays(*shape).values()) >= 1
