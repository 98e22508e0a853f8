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
    assert (
        unexplained == {"uncosted", "graph-kernel", "unlinked-kernel", "direct-kernel", "large-op"} and len(KINDS) > 20
    )


def test_a_stored_finding_of_an_unknown_kind_is_shown_without_a_lesson(tmp_path):
    stored = json.loads((Path(__file__).parents[1] / "fixtures/profile-1.json").read_text())
    stored["findings"] = [stored["findings"][0] | {"kind": "retired", "title": "A cause from another release"}]
    (tmp_path / "old.json").write_text(json.dumps(stored))
    profile = ridgeline.load(tmp_path / "old.json")
    profile.save(tmp_path / "report.html")
    console = Console(width=400, record=True)
    console.print(ProfileView(profile, 5))
    for shown in ((tmp_path / "report.html").read_text(), console.export_text()):
        assert "A cause from another release" in shown and "ridgeline book" not in shown


def test_a_report_names_the_book_once_and_links_nowhere(tmp_path):
    a = torch.ones(512, 512)
    profile = paper_profile(lambda: a @ a)
    profile.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert CHAPTERS[9].title in page and page.count("ridgeline book") == 1
    assert not re.search(r'href="(?!#|data:)', page.partition("<script")[0])

    console = Console(width=400, record=True)
    console.print(ProfileView(profile, 5))
    assert console.export_text().count("ridgeline book 9") == 1
