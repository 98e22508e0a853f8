from pathlib import Path

import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from ridgeline.errors import InputError, RidgelineWarning
from ridgeline.gpt2 import data, finding, texts, token_files, tokenizer

BYTES = tokenizer.load("bytes")
TEXT = "Naïve café, 日本語 and 🙂.\n\n  It's a second line.\n" * 20
PARTS = ["a", "the", " ", "  ", "\n", "\n\n", "\t", "'s", "12", "!", "é", "日本", "\x1c", "\xa0", "<|endoftext|>"]


def tokens_of(*paths, words=BYTES):
    file, _ = texts.tokenised(paths, words)
    return file.read(0, file.tokens).tolist()


def found(*places, val=(), skip=None):
    both = finding.find(list(map(str, places)), list(map(str, val)), skip=skip)
    return [[path.name for path in files.texts + files.tokens] for files in both]


def loaded(*places, val=(), T=4, step_sequences=1, vocabulary=1000):
    files = finding.find(list(map(str, places)), list(map(str, val)), skip=None)
    return data.load(*files, BYTES, vocabulary, T, step_sequences)


@pytest.fixture
def text(tmp_path):
    (path := tmp_path / "text.txt").write_bytes(TEXT.encode())
    return path


@pytest.fixture(scope="module")
def merging():
    """GPT-2's way of splitting, with merges for every pair of parts, so that a bad cut shows."""
    backend = tokenizers.ByteLevelBPETokenizer()
    pairs = [a + b for a in PARTS for b in PARTS]
    backend.train_from_iterator(pairs, 1000, min_frequency=1, special_tokens=["<|endoftext|>"], show_progress=False)
    return tokenizer.Tokenizer(tokenizers.Tokenizer.from_str(backend.to_str()), {})


@given(st.lists(st.lists(st.sampled_from(PARTS), max_size=6), min_size=1, max_size=30), st.integers(24, 60))
def test_pieces_tokenise_as_the_whole_text_does(merging, tmp_path_factory, lines, size):
    whole = "".join("".join(line) + "x\n" for line in lines)
    (path := tmp_path_factory.getbasetemp() / "pieces.txt").write_bytes(whole.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(texts, "PIECE_CHARACTERS", size)
        pieces = list(texts.pieces(path))
    assert [token for run in merging.encode(pieces) for token in run] == merging.encode([whole])[0]


def test_a_text_without_spaces_still_comes_in_bounded_pieces(text):
    text.write_text(whole := "x" * 20 * texts.PIECE_CHARACTERS)
    pieces = list(texts.pieces(text))
    assert "".join(pieces) == whole
    assert max(map(len, pieces)) <= 5 * texts.PIECE_CHARACTERS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_way_a_text_was_saved_changes_no_token(text, encoding, line_end):
    text.write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    tokens = tokens_of(text)
    assert len(tokens) == len(TEXT.encode()) + 1
    assert BYTES.decode(tokens) == TEXT + "<|endoftext|>"


def test_a_text_is_tokenised_once_and_again_when_it_changes(text, monkeypatch):
    first = tokens_of(text)
    with monkeypatch.context() as patch:
        patch.setattr(BYTES, "encode", None)
        assert tokens_of(text) == first
    text.write_bytes(TEXT.replace("second", "latter").encode())
    assert "latter" in BYTES.decode(tokens_of(text))


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [(".bin", lambda b: b[:-7]), (".bin", lambda b: b[:-4] + b"\1\0" + b[-2:]), (".json", lambda b: b[:9])],
)
def test_a_corrupt_cache_is_rebuilt(text, suffix, damage):
    first, path = tokens_of(text), texts.tokenised([text], BYTES)[0].path.with_suffix(suffix)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(RidgelineWarning, match="rebuilt"):
        assert tokens_of(text) == first


@given(st.integers(1, 300), st.integers(0, 2**63))
def test_the_order_is_a_permutation(count, seed):
    assert sorted(data.shuffled(i, count, str(seed)) for i in range(count)) == list(range(count))


def test_sequences_start_at_multiples_of_T_once_an_epoch_in_a_seeded_order(token_file):
    tokens = loaded(token_file(range(83), "a.bin"), token_file(range(100, 141), "b.bin"))
    expected = [list(range(start, start + 5)) for start in [*range(0, 80, 4), *range(100, 140, 4)]]
    first, second = tokens.batch(range(30), 0).tolist(), tokens.batch(range(30, 60), 0).tolist()
    assert sorted(first) == sorted(second) == expected
    assert expected != first != second
    assert tokens.batch(range(30), 0).tolist() == first != tokens.batch(range(30), 1).tolist()


def test_the_last_tenth_of_a_text_is_held_out(text):
    text.write_text("a" * 360 + "b" * 40)
    tokens = loaded(text)
    assert BYTES.decode(tokens.train.batch(range(len(tokens.train)))[:, :-1].ravel().tolist()) == "a" * 360
    assert BYTES.decode(tokens.val.batch(range(len(tokens.val)))[:, :-1].ravel().tolist()) == "b" * 40


def test_tokens_beyond_16_bits(token_file):
    path = token_file([70_000, 1, 2, 3, 4], header=(20240801, 7), dtype="<u4")
    assert loaded(path, vocabulary=70_001).batch([0], 0).tolist() == [[70_000, 1, 2, 3, 4]]


def test_a_folder_gives_its_texts_and_leaves_out_the_rest(tmp_path):
    for name in "b.txt", "a.md", "sub/c", ".git/HEAD", "out/report.html", "old/step-000001/config.json", "old/loss.svg":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("words")
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0")
    with pytest.warns(RidgelineWarning, match="leaves out photo.png"):
        assert found(tmp_path, skip=tmp_path / "out") == [["a.md", "b.txt", "c"], []]
        assert found(tmp_path, val=[tmp_path / "b.txt"], skip=tmp_path / "out") == [["a.md", "c"], ["b.txt"]]
    with pytest.raises(InputError, match="both the data and -o"):
        found(tmp_path, skip=tmp_path)


def test_token_files_named_val_are_held_out(token_file, text):
    paths = [token_file(range(9), name) for name in ("web_train_1.bin", "web_val_0.bin", "medieval.bin")]
    with pytest.warns(RidgelineWarning, match="leaves out text.txt"):
        assert found(text.parent) == [["medieval.bin", "web_train_1.bin"], ["web_val_0.bin"]]
    assert found(paths[1]) == [["web_val_0.bin"], []]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda b: b"", "is empty"),
        (lambda b: b[:2], "truncated"),
        (lambda b: b[:1000], "truncated"),
        (lambda b: b[:-1], "truncated: its header promises 20 tokens, and it holds 19.5"),
        (lambda b: b + b"\0\0", "damaged"),
        (lambda b: b[1024:], "magic number 20240520"),
        (lambda b: b[:4] + b"\2" + b[5:], "version 2"),
        (lambda b: b[:8] + bytes(1016), "is empty"),
        (lambda b: b[:-2] + (1000).to_bytes(2, "little"), "token 1000, at position 19, .* vocabulary of 1000"),
    ],
)
def test_a_bad_token_file_is_named(token_file, damage, words):
    path = token_file(range(20))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=words):
        loaded(path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (" \r\n".encode("utf-16"), "is empty"),
        (b"ab", "too short"),
        ("café au lait".encode("cp1252"), "Save it as UTF-8"),
        (("words " * 1000 + "日").encode()[:-1], "truncated"),
    ],
    ids=range(5),
)
def test_a_bad_text_is_named(text, content, words):
    text.write_bytes(content)
    with pytest.raises(InputError, match=words):
        loaded(text)


def test_data_that_is_absent_or_too_short(token_file, tmp_path):
    with pytest.raises(InputError, match="is empty"):
        loaded(tmp_path)
    with pytest.raises(InputError, match="no file or folder named absent"):
        loaded(Path("absent"))
    with pytest.raises(InputError, match="too short: its 8 tokens give 1 sequence"):
        loaded(token_file(range(8)), step_sequences=2)
    with pytest.raises(InputError, match="validation data is too short"):
        loaded(token_file(range(8)), val=[token_file(range(4), "other.bin")])


def test_a_file_that_changes_in_use_never_reaches_a_kernel(token_file):
    tokens = loaded(path := token_file(range(5)))
    token_file([5000] * 5)
    with pytest.raises(InputError, match="beyond the vocabulary"):
        tokens.batch([0], 0)
    path.write_bytes(path.read_bytes()[: token_files.HEADER_BYTES + 2])
    with pytest.raises(InputError, match="truncated"):
        tokens.batch([0], 0)
