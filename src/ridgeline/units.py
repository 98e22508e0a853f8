"""Figures as people read them: three significant digits and a unit."""

import math
from collections.abc import Callable, Sequence

UNKNOWN = "?"


def figure(value: float) -> str:
    rounded = float(f"{value:.3g}")
    if rounded == 0:
        return "0"
    decimals = max(0, 2 - math.floor(math.log10(abs(rounded))))
    return f"{rounded:.{min(decimals, 6)}f}"


def _scaled(value: float | None, steps: Sequence[tuple[float, str]]) -> str:
    if value is None:
        return UNKNOWN
    size = abs(float(f"{value:.3g}"))  # so that 999.9 ms becomes 1.00 s
    scale, unit = next((step for step in steps if size >= step[0]), steps[-1])
    return f"{figure(value / scale)} {unit}"


def _si(value: float | None, unit: str) -> str:
    prefixes = ((1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""))
    return _scaled(value, [(scale, prefix + unit) for scale, prefix in prefixes])


def seconds(value: float | None) -> str:
    return "0" if value == 0 else _scaled(value, ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")))


def flops(value: float | None) -> str:
    return _si(value, "FLOP")


def flop_rate(value: float | None) -> str:
    return _si(value, "FLOP/s")


def size(value: float | None) -> str:
    return _si(value, "B")


def byte_rate(value: float | None) -> str:
    return _si(value, "B/s")


def count(value: float) -> str:
    """Of parameters, as models are named."""
    return _scaled(value, ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"), (1, ""))).replace(" ", "")


def token_rate(tokens_per_s: float) -> str:
    return f"{tokens_per_s:,.0f}" if tokens_per_s >= 100 else figure(tokens_per_s)


def cache_size(value: float) -> str:
    """Binary units, in which caches are sold."""
    scale, unit = (2**30, "GiB") if value >= 2**30 else (2**20, "MiB") if value >= 2**20 else (2**10, "KiB")
    return f"{value / scale:.4g} {unit}"


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def error(share: float | None) -> str:
    """A relative error, to one digit. Empty where nothing was checked."""
    return "" if share is None else f"{share:.0e}" if share else "0"


def change(share: float) -> str:
    """Signed, and as a factor once a percentage stops being easy to read."""
    return f"{share + 1:.3g}x" if share >= 1 else f"{round(share, 3) or 0:+.1%}"


def listing(names: Sequence[str], last: str = "and", *, most: int = 8) -> str:
    shown = [*names[:most], f"{len(names) - most} more"] if len(names) > most else list(names)
    return f" {last} ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def span(low: float, high: float, unit: Callable[[float], str] = seconds) -> str:
    first, last = unit(low), unit(high)
    return f"{first.removesuffix(last[last.find(' ') :])} to {last}"


def money(value: float | None) -> str:
    """In whatever currency the prices were given."""
    return (
        UNKNOWN
        if value is None
        else f"{value:,.0f}"
        if value >= 1000
        else f"{value:.2f}"
        if value >= 0.1
        else figure(value)
    )


def hours(value: float) -> str:
    if value < 1:
        return f"{figure(60 * value)} minutes" if value >= 1 / 30 else seconds(3600 * value)
    return f"{figure(value)} hours" if value < 72 else f"{token_rate(value / 24)} days"
