import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ridgeline.arrays import Cover, Runs, latest, mix, nearest

pairs = st.lists(st.tuples(st.integers(0, 6), st.integers(0, 20)), max_size=12)


def columns(rows):
    return np.array(rows, float).reshape(-1, 2).T


@given(pairs, pairs)
def test_a_cover_holds_each_moment_once(intervals, windows):
    (length, start), (width, opening) = columns(intervals), columns(windows)
    ticks = {tick for size, at in intervals for tick in range(at, at + size)}
    expected = [len(ticks.intersection(range(at, at + size))) for size, at in windows]
    assert Cover.of(start, start + length).within(opening, opening + width).tolist() == expected


@given(pairs, pairs)
def test_latest_is_the_last_with_that_key(items, wanted):
    expected = [
        max(((t, i) for i, (k, t) in enumerate(items) if k == key and t <= time), default=(0, -1))[1]
        for key, time in wanted
    ]
    assert latest(*columns(items), *columns(wanted)).tolist() == expected


def test_nearest_marked_ancestor():
    parent, marked = np.array([-1, 0, 1, 2, 1, -1]), np.array([0, 1, 0, 1, 0, 0], bool)
    assert nearest(parent, marked).tolist() == [-1, 1, 1, 3, 1, -1]


def test_runs_are_alike_only_in_the_same_order():
    runs = Runs.of(np.array([1, 0, 1, 0, 1, 0, 1], bool), mix(np.array([5, 6, 6, 5, 5, 6, 5])))
    assert (runs.kind.tolist(), runs.slot.tolist()) == ([1, 0, 1, 2], [2, 3, 0, 1, 2, 3, 4])
