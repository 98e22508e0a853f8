import json

import msgspec
import pytest
from support import FIXTURES

import ridgeline


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


@pytest.mark.parametrize("name", ["profile-1.json", "profile-1-trace.json"])
def test_format_1_opens_whole(tmp_path, name):
    profile = ridgeline.load(FIXTURES / name)
    assert contains(msgspec.to_builtins(profile), json.loads((FIXTURES / name).read_text()))
    profile.save(tmp_path / "again.json")
    assert ridgeline.load(str(tmp_path / "again.json")) == profile


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ('{"name": "left-pad"}', "not a profile"),
        ('{"format": 2, "rows": []}', "Upgrade Ridgeline"),
        ('{"format": 1, "rows": [{}]}', "isn't a readable profile"),
        ('{"a":' * 100_000, "nested too deeply"),
    ],
    ids=["empty", "foreign", "newer", "incomplete", "deep"],
)
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / "f.json").write_text(text)
    with pytest.raises(ridgeline.InputError, match=message):
        ridgeline.load(tmp_path / "f.json")
