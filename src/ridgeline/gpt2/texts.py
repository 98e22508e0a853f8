"""Text files, tokenised once into the cache."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ridgeline import store, units
from ridgeline.errors import InputError, reading, warn
from ridgeline.gpt2 import token_files
from ridgeline.gpt2.token_files import Contents, TokenFile
from ridgeline.gpt2.tokenizer import Tokenizer
from ridgeline.progress import stage

VERSION = 1  # raise it when the same files would give other tokens
PIECE_CHARACTERS, PIECES_AT_ONCE = 2**14, 16
# No token of GPT-2's spans the end of a word, so a cut there changes nothing. Most tokenizers agree at a space.
CUTS = re.compile(r".*\S(?= )", re.DOTALL), re.compile(r".*\S(?=[\t\n])", re.DOTALL)


def pieces(path: Path) -> Iterator[str]:
    """The file's text with Unix line ends, in pieces that tokenise as the whole would.

    Only Unicode is read: a wrong guess at a code page would change the data, and nobody would see it.
    """
    not_text = InputError(f"{path} isn't UTF-8 or UTF-16 text, or is truncated within a character. Save it as UTF-8.")
    try:
        with reading(path), path.open("rb") as file:
            encoding = store.encoding_of(file.read(4096))
        if encoding is None:
            raise not_text
        with reading(path), path.open(encoding=encoding) as text:
            held = ""
            while more := text.read(PIECE_CHARACTERS):
                held += more
                word = CUTS[0].match(held) or CUTS[1].match(held)
                cut = word.end() if word else len(held) * (len(held) > 4 * PIECE_CHARACTERS)
                yield held[:cut]
                held = held[cut:]
            yield held
    except UnicodeError:
        raise not_text from None


def _tokens(paths: Sequence[Path], tokenizer: Tokenizer) -> Iterator[list[int]]:
    done = 0
    for path in paths:
        parts, blank = filter(None, pieces(path)), True
        while some := list(islice(parts, PIECES_AT_ONCE)):
            blank = blank and not "".join(some).strip()
            for run in tokenizer.encode(some):
                done += len(run)
                yield run
            stage(f"Tokenising (cached afterwards), {units.plural(done, 'token')}")
        if blank and len(paths) == 1:
            raise InputError(f"{path} is empty.")
        if not blank and tokenizer.end_of_text is not None:
            yield [tokenizer.end_of_text]


def _digest(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def tokenised(paths: Sequence[Path], tokenizer: Tokenizer) -> tuple[TokenFile, Contents]:
    """The texts end to end, each followed by the end-of-text token."""
    folder = store.cache_dir("tokens")
    path = folder / f"{store.digest(VERSION, tokenizer.digest, [_digest(each) for each in paths])}.bin"
    record = path.with_suffix(".json")
    with store.lock(folder):
        if (expected := store.read_cached(record, Contents)) and path.is_file():
            with suppress(InputError):
                if token_files.scan(file := token_files.open_file(path)) == expected:
                    return file, expected
            warn(f"The cache entry {path.name} is damaged and will be rebuilt.")
        try:
            for abandoned in folder.glob(store.SCRATCH.format("*")):  # by a run that was killed
                abandoned.unlink()
            with store.replacing(path) as scratch:
                token_files.write(scratch, _tokens(paths, tokenizer), tokenizer.size)
        except OSError as error:
            raise InputError(f"Can't write the tokens to {folder}: {error.strerror}. Set RIDGELINE_CACHE.") from None
        contents = token_files.scan(file := token_files.open_file(path))
        store.write_cached(record, contents)
        return file, contents
