"""Lays one stretch of a sequence against another like it, to give unlabelled items the labels of their twins."""

import numpy as np

from ridgeline.arrays import Flags, Hashes, Ints, mix

MAX_CANDIDATES, MAX_RIVALS = 4096, 64
SHORT, MAX_SHORT = 8, 1000  # sequences that match only in so many such scraps aren't alike
BASE = np.uint64(0x9E3779B97F4A7C15)


class _Sequence:
    """Its parts are laid end to end, with a token between them that nothing equals."""

    def __init__(self, token: Hashes, part: Ints) -> None:
        self.at = np.arange(len(token)) + np.cumsum(np.diff(part, prepend=-1) != 0)
        self.token = mix(np.arange(self.at[-1] + 2))
        self.is_end = np.ones(len(self.token), bool)
        self.token[self.at], self.is_end[self.at] = token, False
        self._powers = np.cumprod(np.full(len(self.token) + 1, BASE))
        self._sums = np.append(np.uint64(0), np.cumsum(self.token * self._powers[:-1]))

    def spread(self, values: np.ndarray, between: object) -> np.ndarray:
        found = np.full(len(self.token), between, values.dtype)
        found[self.at] = values
        return found

    def reach(self, seed: int, others: Ints, *, ahead: bool) -> Ints:
        """For each of the others, how many tokens from there on, or before there, equal those at the seed."""
        room = len(self.token) - np.maximum(others, seed) if ahead else np.minimum(others, seed)
        found, sums, powers = np.zeros(len(others), int), self._sums, self._powers
        for bit in reversed(range(int(room.max()).bit_length())):
            tried = np.minimum(found + 2**bit, room)
            a, b = (seed + 0 * tried, others) if ahead else (seed - tried, others - tried)
            is_equal = (sums[a + tried] - sums[a]) * powers[b] == (sums[b + tried] - sums[b]) * powers[a]
            found = np.where(is_equal, tried, found)
        return found


def twins(
    token: Hashes, part: Ints, label: Ints, place: Hashes, is_wanted: Flags, is_telling: Flags
) -> tuple[Ints, Flags]:
    """For each wanted item, a labelled one or -1, and whether it has that one's place too. -1 is no label.

    The stretch around an item is laid against every labelled item like it. The layings that explain the most wanted
    items count, and an item has a twin only if they all give it one label. A token that `is_telling` can match alone.
    """
    line = _Sequence(token, part)
    label, place, pending = line.spread(label, -1), line.spread(place, 0), line.spread(is_wanted, False)
    is_telling, wanted_before = line.spread(is_telling, False), np.append(0, np.cumsum(pending))
    known = np.flatnonzero(label >= 0)
    known = known[np.argsort(line.token[known], kind="stable")]
    first, last = (line.token[known].searchsorted(line.token, side) for side in ("left", "right"))
    twin, is_placed, scraps = np.full(len(label), -1), np.zeros(len(label), bool), 0
    for seed in np.flatnonzero(pending & (last > first))[::-1].tolist():
        if not pending[seed]:
            continue
        others = known[first[seed] : last[seed]][:MAX_CANDIDATES]
        start, end = seed - line.reach(seed, others, ahead=False), seed + line.reach(seed, others, ahead=True)
        shift, score = others - seed, wanted_before[end] - wanted_before[start]
        # A laying that stops only where a recording does has nothing against it.
        stands = (line.is_end[start - 1] | line.is_end[start - 1 + shift]) & (
            line.is_end[end] | line.is_end[end + shift]
        )
        if 2 * score[stands].max(initial=0) >= score.max():
            score = score * stands
        rivals = np.flatnonzero(score == score.max())
        rivals = rivals[np.linspace(0, len(rivals) - 1, min(len(rivals), MAX_RIVALS)).astype(int)]
        shared = np.arange(start[rivals].max(), end[rivals].min())
        length = (end - start)[rivals].min()
        at = shared[pending[shared]]
        theirs = at + shift[rivals, None]
        has_label = label[theirs] >= 0
        one = theirs[has_label.argmax(axis=0), np.arange(len(at))]
        agree, same_place = (((each[theirs] == each[one]) | ~has_label).all(axis=0) for each in (label, place))
        is_found = agree & has_label.any(axis=0) & (length > 1 or is_telling[seed])
        twin[at[is_found]], is_placed[at[is_found]] = one[is_found], same_place[is_found]
        if len(rivals) == 1:  # a twin with no label of its own may yet get one, as in a backlog of several steps
            twin[at[~has_label[0]]] = theirs[0, ~has_label[0]]
        pending[at] = False
        if (scraps := scraps + (length < SHORT)) > MAX_SHORT:
            break
    for _ in range(len(twin).bit_length()):
        if not (relayed := np.flatnonzero((twin >= 0) & (label[twin] < 0))).size:
            break
        twin[relayed], is_placed[relayed] = twin[twin[relayed]], is_placed[twin[relayed]]
    twin[label[twin] < 0] = -1
    return line.spread(np.arange(len(token)), -1)[twin[line.at]], is_placed[line.at]
