import pkgutil

import pytest
import torch
from support import paper_profile

from ridgeline.report import lessons
from ridgeline.roofline import findings
from ridgeline.roofline.findings import gpu
from ridgeline.roofline.findings.registry import KINDS, Cause, kind


@pytest.fixture
def declare():
    """As if it stood in the file whose detectors run first."""

    def declared(detect):
        detect.__module__ = gpu.__name__
        return kind("planted", chapter="strides")(detect)

    yield declared
    KINDS.pop("planted")


def test_one_function_adds_a_kind_that_claims_its_rows(declare):
    @declare
    def planted(evidence):
        yield Cause("Too small to say", "", "", at_stake_s=0.01 * evidence.wall_s)
        yield Cause("Title", "Detail.", "Advice.", evidence.select(lambda row: row.family == "matmul"))

    a = torch.ones(512, 512)
    profile = paper_profile(lambda: a @ a)
    (found,) = profile.findings
    assert (found.kind, found.title, found.rows) == ("planted", "Title", [0])
    assert found.at_stake_s == profile.rows[0].recoverable_s
    assert lessons.explaining(found).number == 4


@pytest.mark.parametrize("chapter", [None, "", "tile", 9])
def test_a_kind_needs_a_chapter_of_the_book(chapter):
    with pytest.raises(ValueError, match="Choose from threads, "):
        kind("new", chapter=chapter)


def test_a_name_is_given_once():
    with pytest.raises(ValueError, match="already"):
        kind(gpu.transfers.name, chapter="tiles")


def test_every_file_of_detectors_is_run():
    files = {f"{findings.__name__}.{each.name}" for each in pkgutil.iter_modules(findings.__path__)}
    assert files == {*findings.ORDER, kind.__module__}
