"""`profile` on traces, `diff` and `hardware`, as a user runs them."""

import json

import pytest
from kineto import training
from markdown_it import MarkdownIt
from msgspec.structs import replace

import ridgeline

HOSTILE = ("</script><b>", "[red]x[/red]", "a|b`c\\|d", "\x1b[2J@all")


@pytest.fixture
def traces(tmp_path):
    training().write(tmp_path / "old.json.gz")
    slow = training(slow=1.5)
    for step in range(4):
        for at, name in enumerate(HOSTILE):
            slow.kernel(name, 1173 * step + 30 * at + 20, 25, stream=9)
    slow.write(tmp_path / "new.json")
    return "old.json.gz", "new.json"


def test_a_trace_in_the_terminal_and_the_browser(cli, traces, tmp_path, open_page):
    shown = cli("profile", "new.json", "-o", "report.html").stdout
    assert all(words in shown for words in ("H100 SXM", "step 3", "</script><b>", "[red]x[/red]"))
    assert "\x1b" not in shown
    for width in (1280, 390):
        page = open_page(tmp_path / "report.html", width)
        assert page.locator("b").count() == 0
        assert "</script><b>" in page.inner_text("#rows")
        assert "step 3" in page.text_content("#chart-timeline")
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_hardware_takes_the_output_of_machine(cli, traces, tmp_path):
    (tmp_path / "mine.json").write_text(cli("machine", "--json").stdout)
    mine = json.loads((tmp_path / "mine.json").read_text())
    for target in ("new.json", None):
        profile = json.loads(cli("profile", *filter(None, [target]), "--hardware", "mine.json", "--json").stdout)
        assert profile["hardware"]["peak_flops"] == mine["peak_flops"]


def test_the_catalogue(cli):
    assert "MI300X" in cli("hardware").stdout
    assert "989 TFLOP/s" in cli("hardware", "h100-sxm").stdout
    assert len(json.loads(cli("hardware", "--json").stdout)) > 29


def test_diff_fails_only_when_asked_and_only_for_a_slowdown(cli, traces):
    old, new = traces
    assert "Net.Block.2" in cli("diff", old, new).stdout
    assert json.loads(cli("diff", old, new, "--fail-above", "5%", "--json", status=1).stdout)["verdict"] == "slower"
    assert json.loads(cli("diff", new, old, "--fail-above", "5", "--json").stdout)["verdict"] == "faster"
    assert json.loads(cli("diff", old, new, "--fail-above", "20,5 %", "--json").stdout)["verdict"] == "unchanged"


def test_diff_reports_peak_memory_and_fails_on_it(cli, traces, tmp_path):
    profile = ridgeline.load(tmp_path / traces[0])
    for name, peak in (("small.json", 9_700_000), ("large.json", 410_000_000)):
        replace(profile, peak_memory_bytes=peak).save(tmp_path / name)
    grown = ("diff", "small.json", "large.json")
    assert "from 9.70 MB to 410 MB" in cli(*grown, "--fail-above", "5%", "--fail-memory-above", "never").stdout
    assert "over the limit of 5%" in cli(*grown, "--fail-above", "5%", "--markdown", status=1).stdout
    assert json.loads(cli(*grown, "--fail-memory-above", "50%", "--json", status=1).stdout)["memory"]["exceeded"]


def test_diff_as_markdown_and_html(cli, traces, tmp_path, open_page):
    printed = cli("diff", *traces, "--markdown", "-o", "diff.md", "-o", "diff.html").stdout
    assert printed == (tmp_path / "diff.md").read_text()
    rendered = MarkdownIt("commonmark").enable("table").render(printed)
    assert all(
        f"<code>{name}</code>" in rendered for name in ("&lt;/script&gt;&lt;b&gt;", "[red]x[/red]", "Net.Block.2")
    )
    assert rendered.count("<td><code>a|b`c") == 1
    page = open_page(tmp_path / "diff.html", 390)
    assert page.locator("b").count() == 0
    assert "Net.Block.2" in page.text_content("#chart-modules")
    page.select_option("#kind", "appeared")
    assert page.locator("#rows tbody tr:visible").count() == len(HOSTILE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("profile new.json --hardware H1000", "No hardware is named"),
        ("profile --hardware H100", "could be"),
        ("profile new.json --batch 2", "don't apply"),
        ("profile new.json -o new.json", "would replace the input"),
        ("diff new.json gone.json", "Can't read gone.json"),
        ("diff new.json new.json --fail-above 0.05", "Write it with %"),
        ("diff new.json new.json --fail-above lots", "takes a percentage"),
        ("diff new.json new.json --fail-memory-above 5%", "profile_memory=True"),
        ("diff new.json new.json -o diff.pdf", ".html, .md or .json"),
    ],
)
def test_mistakes(cli, traces, arguments, message):
    assert message in cli(*arguments.split(), status=2).stderr
