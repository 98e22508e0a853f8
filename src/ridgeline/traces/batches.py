"""What a serving engine says of each step's batch, in the name of the scope around it."""

import re
from typing import NamedTuple

NUMBER = r"(\d{1,15})"
VLLM = re.compile(r"execute_(?:\d+_)?context_(\d{1,9})\((\w*)\)_generation_(\d{1,9})\((\w*)\)")
SUMS = re.compile(rf"sq{NUMBER}sk{NUMBER}sqsq{NUMBER}sqsk{NUMBER}|{NUMBER}(?:_{NUMBER})?")
SGLANG = re.compile(r"step\[(DECODE|EXTEND) bs=(\d{1,9})((?: \w+=\d{1,15})*)\]")


class Stage(NamedTuple):
    """A batch's requests in prefill, or in decode. What isn't said is the least that it could be."""

    requests: int
    tokens: int
    keys: int | None  # in their caches, the new ones included
    pairs: int | None  # of a query and a key that it may see

    def in_window(self, window: int | None) -> tuple[int, int] | None:
        """The keys read and the pairs, at least. The sums don't say how the lengths are shared out."""
        if self.keys is None or self.pairs is None:
            return None
        if not (window and self.requests):
            return self.keys, self.pairs
        # Fewest keys: one request has all the history. Fewest pairs: none has any, and the new tokens are even.
        keys = min(self.keys, max(self.tokens, self.requests - 1 + window))
        return keys, min(self.pairs, max(keys, self.requests * _causal(self.tokens // self.requests, window)))


class Batch(NamedTuple):
    prefill: Stage
    decode: Stage

    @property
    def tokens(self) -> int:
        return self.prefill.tokens + self.decode.tokens


NONE = Stage(0, 0, 0, 0)


def _causal(tokens: int, window: int) -> int:
    rising = min(tokens, window)
    return rising * (rising + 1) // 2 + (tokens - rising) * window


def _requests(
    count: int, tokens: int, keys: int | None, squares: int | None, products: int | None, *, decodes: bool
) -> Stage:
    """`squares` sums the square of each one's new tokens, and `products` those times its keys."""
    if not (count and tokens):
        return NONE
    if keys and squares and products:
        return Stage(count, tokens, keys, max(tokens, products - (squares - tokens) // 2))
    if decodes:  # its work is all in its history
        return Stage(count, tokens, None, None)
    return Stage(count, tokens, tokens, ((squares or tokens**2 // count) + tokens) // 2)


def _of_vllm(count: str, sums: str, *, decodes: bool) -> Stage | None:
    if not (found := SUMS.fullmatch(sums)):
        return None
    tokens, keys, squares, products, only_tokens, only_squares = (each and int(each) for each in found.groups())
    return _requests(int(count), tokens or only_tokens or 0, keys, squares or only_squares, products, decodes=decodes)  # type: ignore[arg-type]


def parse(name: str) -> Batch | None:
    if found := VLLM.fullmatch(name):
        prefill, decode = _of_vllm(found[1], found[2], decodes=False), _of_vllm(found[3], found[4], decodes=True)
        return Batch(prefill, decode) if prefill and decode else None
    if found := SGLANG.fullmatch(name):
        count, decodes = int(found[2]), found[1] == "DECODE"
        said = {key.rpartition("_")[2]: int(value) for key, value in re.findall(r"(\w+)=(\d+)", found[3])}
        tokens = count if decodes else said.get("toks", 0)
        requests = _requests(count, tokens, said.get("sk"), said.get("sqsq"), said.get("sqsk"), decodes=decodes)
        return Batch(NONE, requests) if decodes else Batch(requests, NONE)
    return None
