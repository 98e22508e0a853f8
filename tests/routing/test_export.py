import subprocess
from itertools import product

import pytest
from routing import made_up
from support import require

from ridgeline import store
from ridgeline.records.policy import Policy, Rule
from ridgeline.records.routing import Chip
from ridgeline.routing import estimating, export

A, B = made_up.ODD_SIZES
FIRST, SECOND, *REST = made_up.ODD_BACKENDS
POLICY = Policy(
    sizes=[A, B, "unused"],
    backends=made_up.ODD_BACKENDS,
    source='coding=x */ """ \\\n??/',
    rule=Rule(
        {A: 2, B: 1},
        1000,
        Rule({A: 1, B: -1}, 0.29, FIRST, SECOND),
        Rule({B: 1}, 1e-5, REST[0], Rule({A: 1, B: 2}, 2e25, *REST[1:])),
    ),
)
POINTS = list(product([0, 1e-6, 0.29, 1, 10, 29, 100, 10**6, 10**10], repeat=2))
COMPILERS = pytest.mark.parametrize(("cc", "language"), list(product(["gcc", "clang"], ["c", "c++"])))


def run_c(tmp_path, cc, language, header, body):
    (tmp_path / "p.h").write_bytes(header)
    includes = '#include <stdio.h>\n#include "p.h"\n#include "p.h"\n'
    (tmp_path / "main.c").write_text(f"{includes}int main(void) {{ {body} return 0; }}\n")
    standard = "-std=c99" if language == "c" else "-std=c++11"
    flags = "-x", language, standard, "-Wall", "-Wextra", "-Werror", "-pedantic"
    subprocess.run([require(cc), *flags, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    return subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout.decode().split("|")[:-1]


def run_python(document):
    exec(export.python(document), module := {})
    return module


@pytest.fixture
def expected(tmp_path):
    (path := tmp_path / "p.json").write_bytes(store.to_json(POLICY))
    chosen = [Policy.load(path).choose(**{A: a, B: b, "unused": 1}) for a, b in POINTS]
    assert set(chosen) == set(POLICY.backends)
    return chosen


def test_python_agrees_with_the_json(expected):
    choose = run_python(POLICY)["choose"]
    assert [choose(a, b, unused=1) for a, b in POINTS] == expected


@COMPILERS
def test_c_agrees_with_the_json(tmp_path, expected, cc, language):
    body = "".join(f'printf("%s|", x2_p_name(x2_p_choose({a}, {b}, 1)));' for a, b in POINTS)
    assert run_c(tmp_path, cc, language, export.c_header(POLICY, "2 P"), body) == expected


@pytest.fixture(scope="module")
def table():
    chip = Chip('=A"1\n', 20, 10)
    anchor = estimating.Anchor(chip, made_up.timings(), {"cpu": "cpu", "gpu": "compute"})
    return estimating.table({chip: anchor}, [chip, Chip("B", 10, 10)])


def test_a_table_in_python_and_csv(table):
    module = run_python(table)
    assert [module["choose"](*chip, 10, batch=64, N=32) for chip in (('=A"1\n', 20), ("B", 10))] == ["gpu", "cpu"]
    assert module["POLICIES"]['=A"1\n', 20, 4, 4] is module["CHIPS"]["B", 10, 10]
    assert export.chip_rows(table).decode().endswith('B,10,10,"\'=A""1\n",20,core counts,0.5,0.5,2.0,4.0,4.0,8\n')


@COMPILERS
def test_a_table_in_c(tmp_path, table, cc, language):
    body = 'for (int i = 0; i < 2; i++) printf("%s|%s|", p_chips[i].name, p_name(p_chips[i].choose(64, 32)));'
    assert run_c(tmp_path, cc, language, export.c_header(table, "p"), body) == ['=A"1\n', "gpu", "B", "cpu"]
