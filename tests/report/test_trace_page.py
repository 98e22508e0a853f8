"""The pages of traces: their figures agree, nothing is dropped in silence, and they stay small."""

import re

import pytest
from kineto import N, Trace, training
from msgspec.structs import replace
from pytest import approx

import ridgeline
from ridgeline import units
from ridgeline.diffing.comparison import compare
from ridgeline.records.notes import Noise, folded
from ridgeline.report.diff import DiffView
from ridgeline.report.profile import tail, timeline
from ridgeline.report.writing import replace as write
from ridgeline.traces import files

SCALES = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}


def seconds(text):
    return [float(value) * SCALES[unit] for value, unit in re.findall(r"([\d.]+) ([mµn]?s)\b", text)]


@pytest.fixture
def ranks(tmp_path):
    for rank in range(8):
        training(5, slow=1 + 3 * (rank == 6), distributedInfo={"rank": rank}).write(tmp_path / f"rank{rank}.json")
    return ridgeline.load(tmp_path)


@pytest.mark.parametrize("width", [1280, 390])
def test_a_job_is_shown_as_a_step_on_a_rank(open_page, ranks, tmp_path, width):
    replace(ranks, findings=[replace(ranks.findings[0], advice="Call `f(<b>)`.", rows=[0])]).save(tmp_path / "r.html")
    page = open_page(tmp_path / "r.html", width)
    verdict = page.inner_text(".verdict")
    step_s, costed_s, floor_s, recoverable_s, idle_s = seconds(verdict)
    assert "a step on a rank" in verdict and "Rank 6 is the straggler" in verdict
    assert (step_s, costed_s) == approx((costed_s + idle_s, floor_s + recoverable_s), rel=0.01)
    assert seconds(page.inner_text("#budget")) == [floor_s, recoverable_s, idle_s]
    assert "and 8 ranks" in page.inner_text("#findings")
    assert "rank 6 (straggler)" in page.text_content("#chart-timeline")
    assert page.inner_text(".findings code") == "f(<b>)"
    page.click("[data-rows]")
    assert ranks.findings[0].title in page.inner_text("#picked")
    assert page.locator("#rows tbody tr:visible").count() == 1
    page.click("#picked button")
    assert page.locator("#rows tbody tr:visible").count() == len(ranks.rows)
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_every_step_is_in_a_bar(tmp_path):
    profile = training(100, jitter=lambda step: 1 + 9 * (step == 97)).load(tmp_path)
    bars, said = timeline.bars(profile)
    assert (len(bars), said) == (20, "A bar is the mean of up to 5 steps.")
    assert 5 * sum(bar.split.wall_s for bar in bars) == approx(sum(profile.samples.times_s))


def test_a_page_of_very_many_shapes_stays_small(tmp_path):
    trace = Trace()
    trace.run("aten::add", 0, [N, N], [N, N], "1")
    profile = trace.load(tmp_path)
    rows = [replace(profile.rows[0], op=f"aten::op{at % 300}", shapes=[[at, N]] * 3) for at in range(20_000)]
    profile = replace(profile, rows=rows, findings=[replace(profile.findings[0], rows=list(range(20_000)))])
    profile.save(tmp_path / "r.html")
    assert (tmp_path / "r.html").stat().st_size < 5e6
    short = tail.shortened(profile)
    assert (short.budget, sum(row.calls for row in short.rows)) == (approx(profile.budget), 20_000)
    assert short.findings[0].rows == list(range(len(short.rows)))


def test_a_diff_lists_no_row_without_time_and_calls_noise_noise(tmp_path):
    old = training(6)
    old.kernel("before_the_steps", -500, 100)
    found = compare(old.load(tmp_path), training(6).load(tmp_path), 0.05, ("old", "new"))
    assert all(row.old_s or row.new_s for row in found.rows)
    moved = replace(found.rows[0], excess_s=-0.58 * found.rows[0].old_s, new_s=0.42 * found.rows[0].old_s)
    write(DiffView(replace(found, rows=[moved]), 5), tmp_path / "d.html")
    body = (tmp_path / "d.html").read_text().partition("<tbody>")[2].partition("</tbody>")[0]
    assert "within noise" in body and units.change(-0.58) not in body


def test_two_files_of_one_name_are_told_apart(tmp_path):
    assert files.titles(tmp_path / "a/t.json", tmp_path / "b/t.json") == ("a/t.json", "b/t.json")
    assert files.titles(tmp_path / "a/x/t.json", tmp_path / "b/x/t.json") == ("a/…/t.json", "b/…/t.json")
    assert files.titles(tmp_path / "t.json", tmp_path / "t.json") == ("t.json (old)", "t.json (new)")


def test_signs_of_noise_are_one_note():
    assert folded([Noise("Busy."), "Cut short.", Noise("Wide spread.")]) == ["Cut short.", "Busy. Wide spread."]
