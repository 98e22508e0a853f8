import pytest
from msgspec.structs import replace
from rich.console import Console
from support import FIXTURES

import ridgeline
from ridgeline.report.profile import ProfileView


def rendered(profile, width):
    console = Console(width=width)
    with console.capture() as capture:
        console.print(ProfileView(profile, top=3))
    return capture.get()


@pytest.mark.parametrize("width", [80, 140])
def test_no_figure_is_cut_off(width):
    profile = ridgeline.load(FIXTURES / "profile-1.json")
    text = rendered(profile, width)
    assert all(ridgeline.units.seconds(row.recoverable_s) in text for row in profile.rows[:3])
    assert max(map(len, text.splitlines())) <= width


def test_names_are_neither_markup_nor_escape_codes():
    profile = ridgeline.load(FIXTURES / "profile-1.json")
    rows = [replace(row, op="[red]x\x1b[2J", module="[/b]") for row in profile.rows]
    text = rendered(replace(profile, rows=rows), 140)
    assert "[red]x\\x1b[2J" in text
    assert "[/b]" in text
