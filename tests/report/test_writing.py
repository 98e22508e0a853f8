import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import FIXTURES

import ridgeline
from ridgeline import InputError
from ridgeline.report.profile import ProfileView
from ridgeline.report.writing import Outputs, show


@pytest.fixture
def view(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ProfileView(ridgeline.load(FIXTURES / "profile-1.json"))


def test_a_printed_record_is_the_saved_one(view, capsysbinary):
    Outputs(view.formats, [Path("OUT.JSON")]).save(view)
    show(view, json=True)
    assert capsysbinary.readouterr().out == Path("OUT.JSON").read_bytes()
    assert json.loads(Path("OUT.JSON").read_text())["seal"].startswith("profile: ")


def test_a_file_goes_where_it_was_named_though_the_workload_changes_directory(view, tmp_path, monkeypatch, capsys):
    outputs = Outputs(view.formats, [Path("out.json")])
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    outputs.save(view)
    assert ridgeline.load(tmp_path / "out.json") == view.record
    assert capsys.readouterr().err == "Wrote out.json\n"


def test_a_file_that_appears_during_the_work_is_kept(view):
    outputs = Outputs(view.formats, [Path("out.json")])
    Path("out.json").write_text("mine")
    with pytest.raises(InputError, match="won't be replaced"):
        outputs.save(view)
    assert Path("out.json").read_text() == "mine"


@pytest.mark.parametrize("name", ["out.svg", "out"])
def test_a_format_that_the_record_cannot_take_is_refused(view, name):
    for write in (lambda: Outputs(view.formats, [Path(name)])), (lambda: view.record.save(name)):
        with pytest.raises(InputError, match=r"End its name in \.html or \.json\."):
            write()
    assert not Path(name).exists()


def test_a_profile_made_from_the_records_alone_saves_and_displays(tmp_path):
    code = """
import sys, msgspec
from ridgeline.records import Profile
profile = msgspec.json.decode(sys.stdin.read(), type=Profile)
assert "ridgeline.report" not in sys.modules
profile.save("out.htm")
print(profile._repr_html_()[:7])
"""
    saved = (FIXTURES / "profile-1.json").read_bytes()
    assert subprocess.check_output([sys.executable, "-c", code], input=saved, cwd=tmp_path).strip() == b"<iframe"
    assert (tmp_path / "out.htm").read_bytes().startswith(b"<!doctype html>")
