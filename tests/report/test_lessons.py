import re
from pathlib import Path

import torch
from rich.console import Console
from support import paper_profile

from ridgeline.cost.calls import CONTRACTIONS
from ridgeline.records import Finding
from ridgeline.report import lessons
from ridgeline.report.profile import text as profile_text
from ridgeline.roofline import findings


def test_every_kind_of_finding_with_a_floor_has_a_lesson():
    source = "".join(path.read_text() for path in Path(findings.__file__).parent.glob("*.py"))
    kinds = set(re.findall(r'kind="([\w-]+)"', source))
    kinds |= {f"slow-{family}" for family in CONTRACTIONS}
    kinds |= {f"starved-{cause}" for cause in re.findall(r'yield finding\(\s*"(\w+)"', source)}
    found = [Finding(kind=kind, title="", detail="", advice="", at_stake_s=0) for kind in kinds]
    unexplained = {each.kind for each in found if not lessons.explaining(each)}
    assert unexplained == {"uncosted"} and len(kinds) > 20


def test_a_report_links_a_finding_to_its_lesson(tmp_path):
    a = torch.ones(512, 512)
    profile = paper_profile(lambda: a @ a)
    profile.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert 'href="#lesson-9">Why: chapter 9' in page
    assert re.search(rf'id="lesson-9">\s*<a href="{lessons.CHAPTERS[9].address}"', page)

    console = Console(width=400, record=True)
    console.print(profile_text.render(profile, 5))
    assert "Why: ridgeline book 9" in console.export_text()
