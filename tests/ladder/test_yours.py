import os
import re
import signal
import textwrap

import psutil
import pytest
from support import require

from ridgeline import store, timing
from ridgeline.errors import InputError
from ridgeline.kernels.ops import PROBLEMS
from ridgeline.ladder import climb, isolation, starter

PROBLEM, SHAPE = PROBLEMS["add-relu"], (9, 31)
RIGHT = "torch.clamp(x + y, min=0, out=out)"


@pytest.fixture
def python(tmp_path):
    def write(body):
        start = "import torch\nkept = {}\ncalls = []\ndef add_relu(out, x, y):\n    calls.append(1)\n"
        (path := tmp_path / "mine.py").write_text(start + textwrap.indent(body.replace("RIGHT", RIGHT), "    "))
        return path

    return write


@pytest.fixture
def c(tmp_path):
    """A right kernel, and then some more statements."""

    def write(more="", name="mine.c"):
        (path := tmp_path / name).write_text(
            "#include <stdint.h>\n#include <stdio.h>\n#include <stdlib.h>\n"
            "void add_relu(float *out, float *x, float *y, int64_t R, int64_t C, int threads) {\n"
            "    for (int i = 0; i < R * C; i++) out[i] = x[i] + y[i] > 0 ? x[i] + y[i] : 0;\n"
            f"    {more}\n}}\n"
        )
        return path

    return write


WRONG = {
    "NaN": ("RIGHT\nout[2, 3] = torch.nan", "1 of 279 outputs, from [2, 3] on, are NaN"),
    "nothing written": ("pass", "279 of 279 outputs"),
    "last row left": ("out[:-1] = (x + y).relu()[:-1]", "from [8, 0] on"),
    "adds to the output": ("out += (x + y).relu()", "never written"),
    "half precision": ("return (x + y).relu().half()", "outputs are wrong"),
    "stale after one call": ("if len(calls) == 1: RIGHT", "right once"),
    "cached by address": ("return kept.setdefault(x.data_ptr(), (x + y).relu())", "right once"),
    "cached by the other input": ("return kept.setdefault(y[0, 0].item(), (x + y).relu())", "when timed"),
    "works only on a poisoned output": ("if out.isnan().any(): RIGHT", "when timed"),
    "stops after its checks": ("if len(calls) <= 2: RIGHT", "when timed"),
    "wrong only after the timing": ("bad = len(calls) > 2 and out.isnan().any()\nRIGHT\nout += bad", "after the tim"),
    "changes an input": ("RIGHT\ny[0, 0] += 1", "changed its input y"),
    "zeroes everything": ("x.zero_(), y.zero_(), out.zero_()", "changed its input x"),
    "returns another shape": ("return (x + y).relu().T", "shape [31, 9], not [9, 31]"),
    "resizes the output": ("out.resize_(1, 31).zero_()", "shape [1, 31], not [9, 31]"),
    "returns a number": ("RIGHT\nreturn 0", "should return its output or None"),
}


@pytest.mark.parametrize(("body", "detail"), WRONG.values(), ids=WRONG)
def test_a_wrong_kernel_is_caught(body, detail, python, score):
    rung = score(PROBLEM, SHAPE, python(body)).rung
    assert rung.status == "wrong"
    assert detail in rung.detail


@pytest.mark.parametrize(
    "body", ["return (x + y).relu().double()", "return (x + y).relu().flip(0).numpy()[::-1]", "return RIGHT"]
)
def test_a_kernel_may_return_its_result(body, python, score):
    assert score(PROBLEM, SHAPE, python(body)).rung.status == "ok"


@pytest.mark.parametrize(
    ("more", "detail"),
    [
        ("out[R * C] = 0;", "wrote outside out"),
        ("y[-1] = 0;", "wrote outside y"),
        ("out[0] += 0 * x[R * C];", "are NaN"),
    ],
)
def test_a_stray_access_is_caught(more, detail, c, score):
    assert detail in score(PROBLEM, SHAPE, c(more)).rung.detail


def test_a_softmax_that_keeps_its_maximum_in_is_caught(score, tmp_path):
    (path := tmp_path / "mine.py").write_text("def softmax(y, x): return x.exp() / x.exp().sum(-1, keepdim=True)")
    assert score(PROBLEMS["softmax"], SHAPE, path).rung.status == "wrong"


def test_one_gelu_does_not_pass_for_the_other(score, tmp_path):
    (path := tmp_path / "mine.py").write_text(
        "from torch.nn import functional\ndef gelu(y, x): return functional.gelu(x, approximate='tanh')"
    )
    assert score(PROBLEMS["gelu"], (64, 64), path).rung.status == "wrong"


@pytest.mark.usefixtures("in_process")
def test_a_kernel_that_stops_the_clock_is_above_the_roof(python, monkeypatch):
    """Every reading of this clock is a second after the last, unless the kernel sets it back."""
    ticks = []
    monkeypatch.setattr(timing, "clock", lambda: ticks.append(1) or len(ticks))
    monkeypatch.setattr(timing, "rewind", ticks.pop, raising=False)
    path = python("from ridgeline import timing\ntiming.rewind()\nRIGHT")
    [rung] = [rung for rung in climb.climb(PROBLEM, SHAPE, 1, path).ladder.rungs if rung.failed]
    assert (rung.name, rung.status) == ("mine.py", "above the roof")


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("raise KeyError('/home/me')", "KeyError"),
        ("1 +", "SyntaxError"),
        ("from ridgeline import kernels\nkernels.add_relu(x, y.T)", "InputError"),
    ],
)
def test_an_exception_keeps_its_traceback_out_of_the_record(body, kind, python, score):
    entry = score(PROBLEM, SHAPE, python(body))
    assert (entry.rung.status, entry.rung.detail) == ("raised", kind)
    assert 'mine.py", line' in entry.output
    assert "worker.py" not in entry.output


@pytest.mark.parametrize(("name", "text"), [("mine.c", "int other;"), ("mine.py", "add_relu = 3")])
def test_a_file_without_the_function_is_refused(name, text, score, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="no function named add_relu"):
        score(PROBLEM, SHAPE, tmp_path / name)


def with_parameters(path, parameters, before=""):
    path.write_text(before + re.sub(r"add_relu\(.*\)", f"add_relu({parameters})", path.read_text()))
    return path


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    "parameters",
    [
        "float *out, float *x, float *y, int64_t R, int64_t C",
        "float *out, float *x, float *y, int64_t R, int64_t C, int threads, int more",
        "double *out, float *x, float *y, int64_t R, int64_t C, int threads",
        "int64_t R, int64_t C, float *out, float *x, float *y, int threads",
    ],
)
def test_a_c_function_with_other_parameters_is_never_called(parameters, compiler, c, score, monkeypatch):
    monkeypatch.setenv("CC", require(compiler))
    with pytest.raises(InputError, match=r"add_relu that takes \(float \*out, float \*x, float \*y, int64_t R"):
        score(PROBLEM, SHAPE, with_parameters(c("abort();"), parameters))


def test_a_c_function_may_spell_its_parameters_as_it_likes(c, score):
    parameters = "real *restrict out, const real x[], real const *y, /* rows */ size_t R,\n double C, short _"
    path = with_parameters(c(), parameters, before="typedef float real;\n#define threads 4\n")
    assert score(PROBLEM, SHAPE, path).rung.status == "ok"


def test_the_compilers_complaint_names_the_users_file_and_line(c, score):
    with pytest.raises(InputError, match="doesn't build") as refusal:
        score(PROBLEM, SHAPE, c("oops", name="first try.c"))
    assert "first try.c:6:" in refusal.value.__notes__[0]


def test_a_missing_compiler_is_not_blamed_on_the_file(c, score, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(InputError, match="Install gcc or clang"):
        score(PROBLEM, SHAPE, c())


@pytest.mark.parametrize("name", ['a"\n#error b\\.c', "\x1b[31m<b>.c", os.fsdecode(b"\xff.c")])
def test_a_files_name_stays_text(name, c, score):
    try:
        path = c(name=name)
    except OSError:
        pytest.skip("this file system refuses the name")
    assert b'"status": "ok"' in store.to_json(score(PROBLEM, SHAPE, path).rung)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(("name", "comment"), [("MINE.C", "// é\n"), ("MINE.PY", "# é\n")])
def test_a_file_saved_on_windows(name, comment, encoding, score, tmp_path):
    starter.write(PROBLEM, path := tmp_path / name)
    path.write_text(comment + path.read_text(), encoding, newline="\r\n")
    assert score(PROBLEM, SHAPE, path).rung.status == "ok"


def test_a_header_or_module_beside_the_file_is_found(c, python, score, tmp_path):
    (tmp_path / "beside.h").write_text("(void)threads;")
    (tmp_path / "ladder_beside.py").write_text("")
    for path in (c('\n#include "beside.h"\n'), python("import ladder_beside\nRIGHT")):
        assert score(PROBLEM, SHAPE, path).rung.status == "ok"


def test_files_that_cant_be_read_or_written(tmp_path):
    (tmp_path / "empty.c").touch()
    (tmp_path / "huge.c").write_bytes(b"/" * (starter.LIMIT_BYTES + 1))
    for name, cause in [("a.rs", "what language"), ("no.c", "--new"), ("empty.c", "empty"), ("huge.c", "16 MiB")]:
        with pytest.raises(InputError, match=cause):
            starter.read(tmp_path / name)
    with pytest.raises(InputError, match="exists already"):
        starter.write(PROBLEM, tmp_path / "empty.c")


def test_a_crash_is_a_result_and_keeps_what_was_printed(c, score, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    entry = score(PROBLEM, SHAPE, c('printf("got here"); abort();'), isolation.Worker)
    assert (entry.rung.status, entry.output) == ("crashed", "got here\n")
    assert f"signal {signal.SIGABRT:d}" in entry.rung.detail


def test_leaving_with_status_0_is_no_pass(python, score):
    rung = score(PROBLEM, SHAPE, python("RIGHT\nraise SystemExit(0)"), isolation.Worker).rung
    assert (rung.status, rung.detail) == ("crashed", "it ended the process, with status 0")


def test_a_hang_is_stopped_however_much_it_prints(c, score):
    before = set(psutil.Process().children())
    entry = score(PROBLEM, SHAPE, c('for (;;) puts("again");'), isolation.Worker, timeout_s=0.5)
    assert entry.rung.status == "timed out"
    assert "raise --timeout" in entry.rung.detail
    assert len(entry.output.splitlines()) <= 2 * isolation.KEPT_LINES + 1
    assert set(psutil.Process().children()) <= before


def test_a_right_kernel_may_print_a_lot(python, score):
    body = "print('first' if len(calls) == 1 else '{}\\n' * 50_000 + 'last')\nRIGHT"
    entry = score(PROBLEM, SHAPE, python(body), isolation.Worker)
    lines = entry.output.splitlines()
    assert (entry.rung.status, lines[0], lines[isolation.KEPT_LINES], lines[-1]) == ("ok", "first", "[...]", "last")
