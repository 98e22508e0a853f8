import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace
from rich.console import Console
from support import FIXTURES

from ridgeline.lab import capstone, results, syllabus
from ridgeline.records.lab import LabResults
from ridgeline.report.lab import text as lab_text

SAVED = FIXTURES / "lab-1.json"
HOSTILE = "</script><img src=x onerror=alert(1)> [a](http://example.invalid) ![b](c) | **d** \\' \" \x1b[31m [red]\n# e"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    capstone.write(results.read(SAVED), folder := tmp_path_factory.mktemp("lab"))
    return folder


def test_the_first_format_keeps_opening_however_it_was_saved(tmp_path):
    first = results.read(SAVED)
    assert [module.module for module in first.modules if module.ran] == list(syllabus.BY_KEY)
    (copy := tmp_path / "copy.json").write_text(SAVED.read_text(), encoding="utf-16", newline="\r\n")
    assert results.read(copy) == first


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (380, "dark")])
def test_the_page(written, open_page, width, scheme):
    page = open_page(written / "index.html", width, scheme)
    assert page.locator(".chart svg").count() == 4
    legend = page.locator("#chart-roofline").text_content()
    assert "fp32 (measured)" in legend and "T4, fp16 (predicted)" in legend
    assert page.locator("[aria-label=Predictions] tbody tr").count() == 13
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("[aria-label=Predictions]").evaluate("e => e.scrollWidth <= e.clientWidth")


def test_the_markdown_has_every_chart(written):
    images = re.findall(r"^!\[.*\]\((.*)\)$", (written / "report.md").read_text(), re.MULTILINE)
    assert len(images) == 4 and all((written / name).exists() for name in images)


def test_a_forecast_gives_way_to_a_measurement_and_namesakes_are_told_apart():
    forecast = next(module for module in results.read(SAVED).modules if module.module == "M5")
    cpu, *cards = forecast.roofs
    real = [replace(roof, device="Tesla T4", origin="measured") for roof in cards]
    colab = replace(forecast, machine="Colab", roofs=[cpu, *real])
    drawn = capstone.roofs(LabResults(modules=[forecast, colab]))
    assert [roof.device for roof in drawn] == [cpu.device, f"{cpu.device} (2)", "Tesla T4", "Tesla T4"]


def test_someone_elses_words_stay_text(lab, open_page):
    def spoiled(value, key=""):
        if isinstance(value, dict):
            return {(HOSTILE + k if key == "lines" else k): spoiled(each, k) for k, each in value.items()}
        if isinstance(value, list):
            return [spoiled(each, key) for each in value]
        return HOSTILE if isinstance(value, str) and key not in ("kind", "origin", "bound") else value

    theirs = spoiled(json.loads(SAVED.read_text()))
    Path("theirs.json").write_text(json.dumps(theirs | {"modules": theirs["modules"][1:2]}))
    assert "\x1b" not in lab("--merge", "theirs.json").output
    page = open_page(Path("lab/index.html").absolute())
    assert page.locator("img").count() == 0 and "<img src=x" in page.locator("#chart-roofline").text_content()
    for path in Path("lab").glob("*.svg"):
        assert not {"img", "script", "a"} & {node.tag.partition("}")[2] for node in ElementTree.parse(path).iter()}
    rendered = MarkdownIt("js-default", {"html": True}).render(Path("lab/report.md").read_text())
    assert (rendered.count("<img"), rendered.count("<a "), rendered.count("<h1")) == (2, 0, 1)
    assert "<strong>d" not in rendered
    with (console := Console(markup=False, color_system=None)).capture() as shown:
        console.print(lab_text.render(results.read(Path("lab")).modules[0], ""))
    assert "\x1b" not in shown.get()


def test_results_with_nothing_in_their_tables_and_charts_still_make_a_report(lab, open_page):
    hollow = {
        "tables": [{"title": "", "origin": "measured", "headers": [], "rows": [[], ["a", "b"]]}],
        "curves": [{"title": "", "origin": "measured", "x_title": "", "y_title": "", "lines": {"": []}}],
        "roofs": [{"device": "", "dtype": "", "origin": "measured", "peak_flops": 1, "bandwidth": 1, "dots": []}],
    }
    module = {"module": "M9", "title": "", "machine": ""} | hollow
    Path("theirs.json").write_text(json.dumps({"format": 1, "kind": "lab", "modules": [module]}))
    assert "Modules run: 0 of 8" in lab("--merge", "theirs.json").stderr
    open_page(Path("lab/index.html").absolute())
