"""Mid tones, which read on both a light and a dark page and differ in more than red and green."""

from collections.abc import Iterable
from itertools import cycle

BLUE, ORANGE, PURPLE, TEAL, GREY, ROOF = "#3b82d6", "#e08a1e", "#a66bc9", "#2a9d8f", "#98a2ad", "#7d8894"
SERIES = (BLUE, ORANGE, PURPLE, TEAL, "#d1495b", GREY, "#8d6e3f", "#b5bd2f")


def palette(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(names), cycle(SERIES)))
