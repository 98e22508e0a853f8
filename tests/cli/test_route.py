import json
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from routing import made_up
from typer.testing import CliRunner

from ridgeline import Policy
from ridgeline.cli import app

CHIPS = "name,gpu_cores,cpu_cores,gpu_score,cpu_score\nX1 Pro,20,10,1000,100\nX1,10,10,500,100\nX2,8,8,400,50\n"
SLOWER = made_up.CONTEST | {"gpu": lambda batch, n: 2 * made_up.CONTEST["gpu"](batch, n)}


@pytest.fixture
def route(tmp_path, monkeypatch):
    """Runs the command in this process, beside timings of two chips and their table."""
    monkeypatch.chdir(tmp_path)
    made_up.write(tmp_path / "x1pro.csv")
    made_up.write(tmp_path / "x1.csv", backends=SLOWER)
    (tmp_path / "chips.csv").write_text(CHIPS)

    def run(line, status=0):
        done = CliRunner().invoke(app, ["route", *shlex.split(line)])
        assert done.exit_code == status, done.output
        return json.loads(done.stdout) if "--json" in line and not status else done

    return run


def test_fit_shows_the_rules_and_writes_each_format(route, tmp_path):
    shown = route("fit x1pro.csv -o policy -o p.py -o p.H -o p.png").stdout
    assert "if batch x N <= " in shown and "N \\ batch" in shown
    assert Policy.load("policy").choose(N=512, batch=8) == "gpu"
    assert route("fit x1pro.csv --json") == json.loads((tmp_path / "policy").read_text())
    assert "def choose(batch, N):" in (tmp_path / "p.py").read_text()
    assert "p_choose(double batch_, double N_)" in (tmp_path / "p.H").read_text()
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_study_prints_only_json_and_never_imports_torch(route):
    code = "import sys; sys.modules['torch'] = None; from ridgeline.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "route", "study", "x1.csv", "--json"], capture_output=True)
    assert done.returncode == 0, done.stderr
    regret = json.loads(done.stdout)["regret"]
    assert 1 <= regret["geomean"] <= regret["worst"]


def test_names_stay_text(route, tmp_path, open_page):
    made_up.write(tmp_path / "[b]<i>.csv", *made_up.odd())
    shown = route("fit '[b]<i>.csv' -o a.html -o a.svg").stdout
    assert "[b]<i>.csv" in shown and made_up.ODD_SIZES[1] in shown and "\x1b" not in shown
    assert made_up.ODD_BACKENDS[0] in ElementTree.parse("a.svg").getroot().itertext()
    page = open_page(tmp_path / "a.html", width=390, scheme="dark")
    assert page.inner_text("h1") == "[b]<i>.csv"
    assert made_up.ODD_BACKENDS[0] in page.inner_text(".rules")
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.select_option("#kind", "choose")
    assert page.inner_text("#shown") == "3 of 15 rows"
    assert str(tmp_path) not in (tmp_path / "a.html").read_text()


def test_estimate_for_one_chip(route):
    shown = " ".join(route("estimate x1pro.csv --target x1 -o p.json").stdout.split())
    assert "By benchmarks, q is 0.50. With a margin of 1.25, GPU backends slow by 2.5." in shown
    assert Policy.load("p.json").origin == "estimated"
    found = route("estimate A:20:10=x1pro.csv --target B:2:10 --one-factor --backend gpu=bandwidth --json")
    assert (found["slowdown"]["basis"], found["one_factor"], found["kinds"]["gpu"]) == (
        "core counts",
        True,
        "bandwidth",
    )
    assert "needs a slowdown of 20.0" in found["notes"][0]


def test_estimate_for_every_chip_from_two_anchors(route, tmp_path):
    made_up.write(tmp_path / "x1.csv", backends=SLOWER | {"host": lambda *_: 99})
    table = route("estimate x1pro.csv x1.csv --backend host=cpu --json -o t.csv")
    assert [row["slowdown"]["anchor"]["name"] for row in table["chips"]] == ["X1 Pro", "X1", "X1"]
    assert (len(table["entries"]), table["kinds"]["host"]) == (18, "cpu")
    assert (tmp_path / "t.csv").read_text().splitlines()[3] == "X2,8,8,X1,10,benchmarks,1.6,1.6,1.5,1.0,1.0,9"
    assert "X2:8:8" in route("estimate x1pro.csv").stdout


def test_plan_then_calibrate(route, tmp_path):
    route("estimate x1pro.csv --target X2 --plan 3 -o plan.csv")
    header, *rows = (tmp_path / "plan.csv").read_text().splitlines()
    assert route("estimate x1pro.csv --target X2 --plan 3").stdout.splitlines() == [header, *rows]
    calibrate = "estimate x1pro.csv --target X2 --calibrate plan.csv --json"
    assert "plan.csv, line 2: ms is empty" in route(calibrate, 2).stderr
    times = [made_up.CONTEST[name](int(b), int(n)) for b, n, name, *_ in (row.split(",") for row in rows)]
    filled = (f"{row}{ms / 20 if 'gpu' in row else ms}" for row, ms in zip(rows, times, strict=True))
    (tmp_path / "plan.csv").write_text("\n".join([header, *filled]))
    found = route(calibrate)
    assert (found["calibration_points"], found["policy"]["origin"]) == (3, "calibrated")
    assert found["policy"]["rule"]["at_most"] < 256  # from about 2,000, as the GPU is far faster than estimated


def test_study_against_a_second_device(route):
    found = route("study x1pro.csv --against x1.csv --json")
    twice = next(each["regrets"] for each in found["simulated"] if each["slowdown"] == 2)
    assert list(twice) == ["default", "anchor's policy", "exact", "with margin", "1.5x too low", "1.5x too high"]
    # The second device is the simulated one. At the largest point, the CPU takes 131.072 ms and its GPU 28.2144.
    assert twice["default"] == found["second_device"]["regrets"]["default"]
    assert twice["default"]["worst"] == pytest.approx(131.072 / 28.2144)
    assert found["core_counts"]["worst_q_error"] == pytest.approx(0.8 / 0.5)
    assert len(found["second_device"]["calibration_points"]) == 8
    route("fit x1.csv -o own.json")
    shown = " ".join(route("study x1pro.csv --against x1.csv --default own.json").stdout.split())
    assert "The default is the policy from x1.csv" in shown and "not a blind test" in shown


def test_study_says_what_it_left_out_and_what_failed(route, tmp_path):
    made_up.write(tmp_path / "a.csv", {"n": range(1, 7)}, {"a": lambda n: n, "b": lambda n: 1 if n < 5 else None})
    found = route("study a.csv --json")
    assert found["simulated"] == []
    assert "b failed at 2 points" in found["notes"][0] and "--backend NAME=cpu" in found["notes"][1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv", "Can't read absent.csv"),
        ("fit chips.csv", "line 1: there is no column named backend or ms"),
        ("fit x1.csv -o a.txt", "Can't tell what to write"),
        ("fit x1.csv -o absent/a.json", "its folder doesn't exist"),
        ("fit x1.csv --sizes batch,K", "no size column named 'K'"),
        ("estimate x1.csv -o chips.csv", "would replace the input"),
        ("estimate x1.csv --plan 3", "Name it with --target"),
        ("estimate x1.csv --target X2 --plan 3 --json", "--plan only lists points"),
        ("estimate x1.csv --target X9", "No chip in the table"),
        ("estimate x1.csv --backend cpu=compute", "need a CPU backend and a GPU one"),
        ("estimate x1.csv --backend npu=cpu", "The backends are cpu and gpu"),
        ("estimate other.csv", "Which chip was other.csv measured on?"),
        ("estimate x1.csv X2=other.csv", "x1.csv has no column 'M'"),
        ("study x1.csv --against X2=other.csv", "x1.csv has no column 'M'"),
        ("study x1.csv x1pro.csv", "Give the second one to --against"),
        ("study x1.csv --default npu", "--default takes a policy's file, or cpu or gpu"),
        ("study other.csv", "A study needs 5 points"),
    ],
)
def test_a_mistake_gets_one_message(route, tmp_path, line, message):
    (tmp_path / "other.csv").write_text("batch,M,N,backend,ms\n1,1,1,cpu,1\n1,1,1,gpu,2")
    done = route(line, 2)
    assert message in done.stderr
    assert done.stdout == ""
