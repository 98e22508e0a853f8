"""A saved report, in the terminal, as a page and as a chart."""

import io
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace
from rich.console import Console
from support import FIXTURES

from ridgeline.records.llm import Knee, LlmReport
from ridgeline.report.llm import LlmView
from ridgeline.report.writing import content

MARKUP = "[red]<img src=x></script>"


@pytest.fixture
def sweep():
    return msgspec.json.decode((FIXTURES / "llm-1.json").read_bytes(), type=LlmReport)


@pytest.fixture
def threaded(sweep):
    trials = [replace(sweep.trials[0], variant=MARKUP, threads=threads) for threads in (1, 2)]
    knees = [Knee(MARKUP, "prefill", 2, False), Knee(MARKUP, "decode", 1, True)]
    return replace(sweep, name=MARKUP, engine="llama.cpp", trials=trials, knees=knees, eight_bit=None)


def shown(report, width=200):
    Console(file=(file := io.StringIO()), width=width).print(LlmView(report))
    return file.getvalue()


def test_a_format_1_report_fits_80_columns_and_says_what_is_measured(sweep):
    headers = [line.split() for line in shown(sweep, 80).splitlines() if "of it " in line]
    assert sweep.format == 1
    assert headers == [["measured", "predicted", "bound", "of", "it", "spread", "latency"]] * 2
    assert "Perplexity goes from" in shown(sweep)


def test_knees_are_put_in_words_and_names_stay_text(threaded):
    text = shown(threaded)
    assert "Prefill still gains at 2 threads" in text
    assert "Decode gains little beyond 1 thread" in text
    assert f"{MARKUP}, 2 threads" in text


def test_noise_and_beating_the_bound_get_notes(sweep):
    fast = replace(sweep.trials[0], decode=replace(sweep.trials[0].decode, bound_tokens_per_s=0.1, spread=0.9))
    text = shown(replace(sweep, trials=[fast]))
    assert "beats its bound" in text
    assert "vary by up to 90%" in text


def test_a_sweep_is_drawn_against_latency(sweep):
    picture = content(LlmView(sweep), Path("a.svg")).decode()
    assert all(f">{words}<" in picture for words in ("time a token, in ms", "measured", "predicted", "int8"))


def test_the_page_fits_a_phone_and_keeps_names_as_text(threaded, open_page, tmp_path):
    (path := tmp_path / "llm.html").write_bytes(content(LlmView(threaded), path))
    page = open_page(path, width=390, scheme="dark")
    assert page.inner_text("h1") == MARKUP
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
