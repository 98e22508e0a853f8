import numpy as np
import pytest

from ridgeline.errors import InputError, RidgelineWarning
from ridgeline.routing import reading
from ridgeline.routing.timings import summarise


@pytest.fixture
def read(tmp_path):
    def read_(*texts, **options):
        paths = [tmp_path / f"{at}.csv" for at in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return reading.read(paths, **options)

    return read_


HEADER = "pass,n,backend,ms\n"
RUNS = [f"0,4,a,{first}\n1,4,a,{second}\n0,4,b,7\n" for first, second in ((9, 1), (2, 8), (30, 40))]


@pytest.mark.parametrize(
    "texts",
    [
        [HEADER + run for run in RUNS],
        ["".join(HEADER + run for run in RUNS)],
        [HEADER + "".join(RUNS)],
        ["run,n,backend,ms\nx,4,a,9\nx,4,a,1\ny,4,a,2\ny,4,A,8\nz,4,a,30\nx,4,b,7"],
    ],
    ids=["files", "joined files", "passes that come round", "a run column"],
)
def test_the_fastest_pass_of_each_run_then_the_median(read, texts):
    assert read(*texts).ms.tolist() == [[2, 7]]  # the median of 1, 2 and 30


def test_a_failure_is_no_time_unless_another_pass_worked(read):
    with pytest.warns(RidgelineWarning, match="No backend worked at 1 point"):
        found = read("n,backend,ok,ms\n1,a,TRUE,2\n1,b,0,-1\n2,a,FALSCH,\n2,a,1.0,3\n3,a,no,0")
    np.testing.assert_equal(found.ms, [[2, np.nan], [3, np.nan]])
    assert found.failed.tolist() == [[False, True], [False, False]]


def test_sizes_are_the_numeric_columns_unless_named(read):
    text = ",n,note,gflops,backend,ms\n0,4,x,10,a,1\n1,4,y,5,b,2"
    assert read(text, sizes=["N"]).ms.tolist() == [[1, 2]]
    with pytest.warns(RidgelineWarning, match="'note'"), pytest.raises(InputError, match="with --sizes"):
        read(text)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2,a,1,-1.5", "ms is '-1.5', and must be a time above 0"),
        ("2,a,1,0", "ms is '0'"),
        ("2,a,1,fast", "ms is 'fast'"),
        ("2,a,1,NaN", "ms is 'NaN'"),
        ("2,a,1", "ms is empty"),
        ("-2,a,1,1", "n is '-2', and must be a number from 0 up"),
        ("1e-300,a,1,1", "n is '1e-300', and must be between"),
        ("big,a,1,1", "n is 'big'"),
        ("2,,1,1", "backend is empty"),
        ("2,a,maybe,1", "ok is 'maybe'"),
        ("2,a,2,1", "ok is '2'"),
    ],
)
def test_a_bad_cell_is_named_with_its_line(read, row, message):
    with pytest.raises(InputError, match=f"0.csv, line 5: {message}"):
        read(f"n,backend,ok,ms\n1,a,1,1\n\n1,b,1,2\n{row}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n,ms\n1,1", "line 1: there is no column named backend"),
        ("backend,ms\na,1\nb,2", "line 1: it has 0 size columns"),
        ("a,b,c,d,e,f,g,h,i,backend,ms\n" + "1," * 9 + "a,1", "it has 9 size columns"),
        ("n,backend,ms\n1,a,1\n2,a,2", "nothing to choose"),
        ("n,backend,ok,ms\n1,a,0,1", "No row of 0.csv is ok"),
        ("n,backend,ms\n" + "".join(f"1,b{at},1\n" for at in range(65)), "65 backends, and the limit is 64"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_give_a_policy(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_files_must_have_the_same_sizes(read):
    one, two = "n,backend,ms\n1,a,1\n1,b,2", "m,N,backend,ms\n7,1,a,1\n7,1,b,2"
    for texts, like in (([one, two], None), ([two], read(one))):
        with pytest.raises(InputError, match="has no column 'm'"):
            read(*texts, like=like)
    with pytest.raises(InputError, match="no size column named 'm'"):
        read(two, one)
    assert read("n,M,backend,ms\n1,7,a,1\n1,7,b,2", like=read(two)).named() == [{"m": 7, "N": 1}]


def test_a_choice_that_was_not_timed_scores_the_slowest_and_stays(read):
    found = read("n,backend,ms\n1,a,1\n1,b,2\n1,c,8\n2,a,2\n2,c,8\n3,a,5\n3,b,5")
    assert found.regrets_of("b").tolist() == [2, 4, 1]
    assert found.regrets_of("absent").tolist() == [8, 4, 1]
    score = summarise(found.regrets_of("b"))
    assert (score.geomean, score.worst, score.over_1_25, score.points) == pytest.approx((2, 4, 2 / 3, 3))
