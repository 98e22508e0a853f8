"""Sequences to train and validate on, and the order in which they come."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ridgeline import store, units
from ridgeline.errors import InputError
from ridgeline.gpt2 import texts, token_files
from ridgeline.gpt2.finding import Files
from ridgeline.gpt2.token_files import TokenFile
from ridgeline.gpt2.tokenizer import Tokenizer
from ridgeline.gpt2.trainer import Batch
from ridgeline.progress import stage

HELD_OUT_PART, MAX_HELD_OUT_TOKENS = 10, 2**20  # the text's last tenth


class Span(NamedTuple):
    file: TokenFile
    sequences: range


class Sequences:
    """Each starts at a multiple of T in its file, and has one token more, for its last target."""

    def __init__(self, spans: Sequence[Span], T: int) -> None:
        self._spans, self._T = spans, T
        self._starts = [0, *accumulate(len(span.sequences) for span in spans)]

    def __len__(self) -> int:
        return self._starts[-1]

    def _read(self, number: int) -> Batch:
        span = self._spans[at := bisect_right(self._starts, number) - 1]
        return span.file.read(span.sequences[number - self._starts[at]] * self._T, self._T + 1).astype(np.int32)

    def batch(self, numbers: Iterable[int]) -> Batch:
        return np.stack([self._read(number) for number in numbers])


class Data(NamedTuple):
    train: Sequences
    val: Sequences
    digest: str  # of the tokens that are trained on
    vocabulary: int

    def batch(self, positions: Iterable[int], seed: int) -> Batch:
        """The sequences at these positions of an endless stream, which is in a new order each epoch."""
        count = len(self.train)
        return self.checked(self.train.batch(shuffled(at % count, count, f"{seed} {at // count}") for at in positions))

    def checked(self, batch: Batch) -> Batch:
        if batch.min() < 0 or batch.max() >= self.vocabulary:  # a kernel would read past its table
            raise InputError("The data changed while it was in use, and now has a token beyond the vocabulary.")
        return batch


def shuffled(index: int, count: int, key: str) -> int:
    """A permutation of range(count) that takes no memory, and that no library's version can change.

    A Feistel network permutes numbers of a whole number of bits. Repeating it leads back into the range.
    """
    half = ((count - 1).bit_length() + 1) // 2
    mask = (1 << half) - 1
    while True:
        left, right = index >> half, index & mask
        for turn in range(6):
            mixed = hashlib.blake2b(f"{key} {turn} {right}".encode(), digest_size=8).digest()
            left, right = right, left ^ (int.from_bytes(mixed) & mask)
        if (index := left << half | right) < count:
            return index


def _spans(files: Files, tokenizer: Tokenizer | None, vocabulary: int, T: int) -> tuple[list[Span], str]:
    """The text's come last."""
    found = []
    for path in files.tokens:
        stage(f"Checking the tokens, {path.name}")
        found.append((file := token_files.open_file(path), token_files.scan(file), str(path)))
    if files.texts and tokenizer:
        found.append((*texts.tokenised(files.texts, tokenizer), "The tokenised text"))
    for _, contents, name in found:
        if contents.largest >= vocabulary:
            raise InputError(
                f"{name} has the token {contents.largest}, at position {contents.largest_at}, which is beyond the "
                f"model's vocabulary of {vocabulary}. Use the model or the --tokenizer that it was made for."
            )
    spans = [Span(file, range((file.tokens - 1) // T)) for file, _, _ in found]
    return spans, store.digest([contents.digest for _, contents, _ in found])


def load(train: Files, val: Files, tokenizer: Tokenizer | None, vocabulary: int, T: int, step_sequences: int) -> Data:
    """Token files are trained on whole. Without validation files, the end of the text is held out."""
    spans, digest = _spans(train, tokenizer, vocabulary, T)
    val_spans = _spans(val, tokenizer, vocabulary, T)[0]
    if train.texts and not any(val):
        file, sequences = spans.pop()
        cut = len(sequences) - min(len(sequences) // HELD_OUT_PART, MAX_HELD_OUT_TOKENS // T + 1)
        spans.append(Span(file, sequences[:cut]))
        val_spans = [Span(file, sequences[cut:])]
    data = Data(Sequences(spans, T), Sequences(val_spans, T), digest, vocabulary)
    if not (tokens := sum(span.file.tokens for span in spans)):
        raise InputError("The data is empty: it has no tokens.")
    if len(data.train) < step_sequences:
        raise InputError(
            f"The data is too short: its {units.plural(tokens, 'token')} give "
            f"{units.plural(len(data.train), 'sequence')} of {T} to train on, and one step takes {step_sequences:,}. "
            "Add data, or lower --batch or --seq."
        )
    if any(val) and not data.val:
        raise InputError(f"The validation data is too short: one sequence takes {T + 1} tokens.")
    return data
