import pytest
from msgspec.structs import replace
from support import FIXTURES

import ridgeline

HOSTILE = "</script><b id=injected>[red]{{7*7}}'\"\x1b[2J"


@pytest.fixture(scope="module")
def profile():
    return ridgeline.load(FIXTURES / "profile-1.json")


@pytest.fixture
def report(profile, tmp_path):
    profile.save(tmp_path / "report.html")
    return tmp_path / "report.html"


def column(page, position):
    return [
        float(cell.get_attribute("data-value")) for cell in page.locator(f"#rows tbody td:nth-child({position})").all()
    ]


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_it_draws_offline_and_fits_the_window(open_page, report, profile, width, scheme):
    page = open_page(report, width, scheme)
    assert page.inner_text(".verdict") == profile.verdict
    assert page.locator(".chart svg").count() == page.locator(".flame-bars:has(button)").count() == 1
    assert all(level in page.text_content("#chart-roofline") for level in profile.hardware.levels())
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_table_sorts_and_filters(open_page, report, profile):
    page = open_page(report)
    page.click("th:has-text('Floor')")
    assert column(page, 5) == sorted((row.floor_s for row in profile.rows), reverse=True)
    page.fill("#filter", "LINEAR head")
    assert page.locator("#rows tbody tr:visible").count() == 1
    page.locator("[data-rows]").first.click()
    assert page.locator("#rows tbody tr:visible").count() == len(profile.findings[0].rows)


def test_hovering_over_a_dot_shows_its_figures(open_page, report):
    page = open_page(report)
    page.locator("#chart-roofline .mark-symbol.role-mark path").last.hover(force=True)
    assert "recoverable" in page.inner_text("#vg-tooltip-element")


def test_names_stay_text(open_page, profile, tmp_path):
    rows = [replace(row, op=HOSTILE, module=HOSTILE) for row in profile.rows]
    findings = [replace(finding, title=HOSTILE) for finding in profile.findings]
    replace(profile, name=HOSTILE, rows=rows, findings=findings, notes=[HOSTILE]).save(tmp_path / "r.html")
    page = open_page(tmp_path / "r.html")
    page.locator("#chart-roofline .mark-symbol.role-mark path").last.hover(force=True)
    assert "<b id=injected>" in page.inner_text("#vg-tooltip-element")
    assert page.text_content("h1") == HOSTILE
    assert page.locator("#injected").count() == 0


def test_the_notebook_view_is_framed(profile):
    assert profile._repr_html_().startswith('<iframe srcdoc="&lt;!doctype')
