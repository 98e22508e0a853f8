import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ridgeline import InputError, RidgelineWarning, store


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "result.json"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), store.replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_writing_goes_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    store.write(tmp_path / "link", b"new")
    assert (tmp_path / "real").read_bytes() == b"new"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_any_unicode_encoding_reads_alike(tmp_path, encoding):
    (tmp_path / "f").write_text('{"µ": 1}', encoding=encoding)
    assert store.read_text_bytes(tmp_path / "f", 100) == '{"µ": 1}'.encode()


def test_a_file_over_the_limit_is_refused(tmp_path):
    (tmp_path / "f").write_bytes(b" " * (2**20 + 1))
    with pytest.raises(InputError, match="larger than 1 MiB"):
        store.read_text_bytes(tmp_path / "f", 2**20)


def test_an_unusable_cache_falls_back_to_a_temporary_one(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RIDGELINE_CACHE", str(tmp_path / "file"))
    with pytest.warns(RidgelineWarning, match="RIDGELINE_CACHE"):
        assert store.cache_dir("machine").is_dir()


PIECES = ["a", "word ", "1,5\n", "é", "川", "😀", "\x1b[32m", "\f", "\b", "+AGE-", '<meta charset="latin-1">']


@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join), st.booleans())
def test_utf8_is_never_taken_for_anything_else(text, legacy):
    for encoding in "utf-8", "utf-8-sig", "utf-16":
        data = text.encode(encoding)
        assert data.decode(store.encoding_of(data, legacy=legacy)) == text


def test_an_array_of_tokens_is_not_taken_for_utf16():
    assert store.encoding_of(struct.pack("<6H", 198, 5962, 22307, 25, 198, 8421)) is None


def test_an_old_chardet_is_named_only_for_a_legacy_code_page(tmp_path, monkeypatch):
    monkeypatch.setattr("chardet.__version__", "5.2.0")
    (tmp_path / "f").write_text("café,1", encoding="utf-16")
    assert store.read_text_bytes(tmp_path / "f", 100, legacy=True) == "café,1".encode()
    (tmp_path / "f").write_text("café,1", encoding="cp1252")
    with pytest.raises(InputError, match=r"needs chardet 7\.8, not 5\.2\.0"):
        store.read_text_bytes(tmp_path / "f", 100, legacy=True)


def test_a_stray_nul_leaves_a_file_text():
    assert store.encoding_of("n,name,ms\n2048,café\0,1.5\n".encode(), legacy=True) == "utf-8"
