import json
import re
from pathlib import Path

import torch
from rich.console import Console
from support import paper_profile

import ridgeline
from ridgeline.records import Finding
from ridgeline.records.chapters import CHAPTERS
from ridgeline.report import lessons
from ridgeline.report.profile import ProfileView
from ridgeline.roofline.findings.registry import KINDS


def test_every_kind_of_finding_with_a_floor_has_a_lesson():
    found = [Finding(kind=kind, title="", detail="", advice="", at_stake_s=0) for kind in KINDS]
    unexplained = {each.kind for each in found if not lessons.explaining(each)}
    assert unexplained == {"uncosted", "graph-kernel", "unlinked-kernel", "direct-kernel"} and len(KINDS) > 20


def test_a_stored_finding_of_an_unknown_kind_is_shown_without_a_lesson(tmp_path):
    stored = json.loads((Path(__file__).parents[1] / "fixtures/profile-1.json").read_text())
    stored["findings"] = [stored["findings"][0] | {"kind": "retired", "title": "A cause from another release"}]
    (tmp_path / "old.json").write_text(json.dumps(stored))
    profile = ridgeline.load(tmp_path / "old.json")
    profile.save(tmp_path / "report.html")
    console = Console(width=400, record=True)
    console.print(ProfileView(profile, 5))
    for shown in ((tmp_path / "report.html").read_text(), console.export_text()):
        assert "A cause from another release" in shown and "Why:" not in shown


def test_a_report_links_a_finding_to_its_lesson(tmp_path):
    a = torch.ones(512, 512)
    profile = paper_profile(lambda: a @ a)
    profile.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert 'href="#lesson-9">Why: chapter 9' in page
    assert re.search(rf'id="lesson-9">\s*<a href="{CHAPTERS[9].address}"', page)

    console = Console(width=400, record=True)
    console.print(ProfileView(profile, 5))
    assert "Why: ridgeline book 9" in console.export_text()
