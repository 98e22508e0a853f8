"""The page's parts for a script: its source, flame chart, memory and prefill."""

import pytest
import script_profiles
from msgspec.structs import replace

HOSTILE = "</script><!--<b id=injected>{{7*7}}'\"\x1b[2J"


@pytest.fixture
def show(open_page, tmp_path):
    def show_(profile, *options):
        profile.save(tmp_path / "report.html")
        return open_page(tmp_path / "report.html", *options)

    return show_


def words(page, selector):
    return " ".join(page.inner_text(selector).split())


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_every_part_is_there_and_fits_the_window(show, width, scheme):
    page = show(script_profiles.generating(), width, scheme)
    assert "Tokens a second 40,960 320 samples/s 10.0 steps/s Model FLOP utilisation 31%" in words(page, ".tiles")
    assert "backward 40.0 ms (40%)" in words(page, "#phases")
    assert "decode 120 s (60%) prefill 40.0 s (20%)" in words(page, "#run")
    assert "Loading data train.py:10 20.0 ms" in words(page, "#source")
    assert all(label in page.text_content("#chart-memory") for label in ("peak 1.00 GB", "backward", "gradients"))
    assert "700 MB activations h.*.mlp nets/model.py:8" in words(page, "#memory")
    assert "800 ms a prefill" in words(page, "#prefill") and "The prompt is long" in words(page, "#prefill")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    ids = page.eval_on_selector_all("[id]", "all => all.map(each => each.id)")
    links = page.eval_on_selector_all("a[href^='#']", "all => all.map(each => each.hash.slice(1))")
    assert set(links) <= set(ids) and all(ids.count(link) == 1 for link in links)


def test_a_finding_leads_to_its_line_and_back(show):
    page = show(script_profiles.training())
    assert words(page, ".findings li:last-child .stake") == "12.0 MB at stake"
    page.click("#source summary:has-text('train.py')")  # folded away, so the link must open it
    page.click(".findings a:has-text('train.py:10')")
    assert words(page, "tr:target") == "10 x, y = next(batches) The loader is slow 20.0 ms 0 20.0 ms"
    assert 0 < page.locator("tr:target").bounding_box()["y"] < 900
    page.click("tr:target a")
    assert "What to do." in words(page, "li:target")


def test_the_source_has_heat_memory_colours_and_gaps(show):
    page = show(script_profiles.training())
    hottest = ".source tr[style='--heat: 1.000']"
    assert words(page, hottest) == '8 return self.head(x, "logits") 60.0 ms 12.0 ms 40.0 ms 700 MB'
    assert page.inner_text(f"{hottest} .keyword") == "return"
    assert [" ".join(gap.split()) for gap in page.locator(".gap").all_inner_texts()] == ["⋮ 27 lines not shown"]


def test_lines_are_listed_without_their_source(show):
    page = show(replace(script_profiles.training(), sources={}))
    assert "8 in forward 60.0 ms" in words(page, ".source")


def test_the_flame_chart_zooms_by_mouse_and_by_keyboard(show):
    page = show(script_profiles.training())
    full = page.locator(".flame-bars").bounding_box()["width"]

    def share(title):
        return page.locator(f".flame-bars [aria-label^='{title}:']").bounding_box()["width"] / full

    before = share("blocks.*.attention")
    assert before < 0.5 and page.is_disabled(".flame-out")
    page.click(".flame-bars [aria-label^='blocks.*.attention:']")
    assert share("blocks.*.attention") == 1 and page.locator(".flame-bars [aria-label^='head:']").count() == 0
    page.click(".flame-out")
    assert before < share("blocks.*.attention") < 1 == share("blocks.*")
    for key in ("Home", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert share("head") == 1 and page.inner_text(".flame-title") == "head"
    page.keyboard.press("Escape")
    assert share("blocks.*.attention") == before
    assert page.locator(".flame-bars [tabindex='0']").count() == 1

    page.uncheck(".flame-fold")
    page.click(".flame-bars [aria-label^='blocks.2.up:']")
    page.click(".flame-rows")
    shown = page.locator("#rows tbody tr:visible").all_inner_texts()
    assert any("blocks.*.up" in row for row in shown) and not any("blocks.*.down" in row for row in shown)


def test_a_run_with_times_only(show):
    page = show(script_profiles.times_only(), 390)
    assert "ran out of memory after 200 s and 1,200 steps" in words(page, "#run")
    assert page.locator("h2").all_inner_texts() == ["Findings", "The whole run"]
    assert "Nothing stands out" not in words(page, "#findings")


def test_the_users_code_and_names_stay_text(show):
    page = show(script_profiles.named(HOSTILE + "x" * 150), 390)
    page.locator(".flame-bars button").nth(1).click()
    for selector in (".source", ".file summary", ".findings .place", ".flame-title", "#memory table", ".step"):
        assert "</script><!--<b id=injected>{{7*7}}" in page.text_content(selector)
    assert page.locator("#injected").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390
