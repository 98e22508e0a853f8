import json

import pytest
from support import require

SMALL = ("ladder", "softmax", "--shape", "5x33", "--threads", 1)


@pytest.fixture(autouse=True)
def _compiler():
    require("cc", "gcc", "clang")


def test_from_a_new_file_to_a_score(cli, tmp_path):
    assert "--mine '[b] a.c'" in cli("ladder", "softmax", "--new", "[b] a.c").stderr
    done = cli(*SMALL, "--mine", "[b] a.c", "--json", "-o", "a.json", "-o", "a.html", "-o", "a.SVG")
    document = json.loads(done.stdout)
    assert document == json.loads((tmp_path / "a.json").read_text())
    assert (document["format"], document["shape"], document["threads"]) == (1, {"R": 5, "C": 33}, 1)
    assert [rung["name"] for rung in document["rungs"][:5]] == [
        *("three-pass", "online", "vectorised", "[b] a.c", "PyTorch")
    ]
    assert {rung["status"] for rung in document["rungs"]} == {"ok"}
    for name in ("a.json", "a.html", "a.SVG"):
        text = (tmp_path / name).read_text()
        assert "[b] a.c" in text
        assert str(tmp_path) not in text


def test_a_wrong_kernel_exits_with_1(cli, tmp_path):
    (tmp_path / "a.py").write_text("def softmax(y, x):\n    print('hello')\n    y.zero_()\n")
    done = cli(*SMALL, "--mine", "a.py", status=1)
    assert "a.py fails: wrong." in done.stdout
    assert "hello" in done.stderr and "hello" not in done.stdout


def test_a_kernel_that_raises_exits_with_3(cli, tmp_path):
    (tmp_path / "a.py").write_text("def softmax(y, x):\n    1 / 0\n")
    done = cli(*SMALL, "--mine", "a.py", "--json", status=3)
    assert 'a.py", line 2, in softmax' in done.stderr
    assert [rung["detail"] for rung in json.loads(done.stdout)["rungs"] if rung["detail"]] == ["ZeroDivisionError"]


def test_a_file_that_doesnt_build_exits_with_2(cli, tmp_path):
    (tmp_path / "a.c").write_text("\noops")
    done = cli(*SMALL, "--mine", "a.c", status=2)
    assert "a.c:2:" in done.stderr and "doesn't build" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fft", "no ladder for 'fft'"),
        ("matmul --shape 2x3", "takes MxKxN"),
        ("matmul --threads 100000", "Use at most"),
        ("matmul --timeout 0", "above 0"),
        ("matmul --mine absent.c", "use --new"),
        ("matmul --new a.c --json", "only writes a file"),
        ("matmul -o a.pdf", "End its name in .html"),
        ("matmul -o absent/a.png", "folder doesn't exist"),
    ],
)
def test_a_mistake_is_refused_before_torch_is_imported(arguments, cause, cli):
    done = cli("ladder", *arguments.split(), status=2)
    assert cause in done.stderr
    assert "Importing torch" not in done.stderr
