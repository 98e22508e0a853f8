"""The distributions that comparisons need. SciPy has them, but importing it takes longer than most comparisons do."""

import math
from bisect import bisect
from functools import cache

TAIL = 0.025  # on each side of a 95% interval


@cache
def t_quantile(count: int, tail: float = TAIL) -> float:
    """The standard errors in half of a 95% interval, from so many samples. Student's t, squared, follows F."""
    billionths = range(int(10**9 / (3 * tail)))  # two samples need 1 / (pi * tail)
    return bisect(billionths, False, key=lambda t: f_tail((t / 1e9) ** 2, 1, count - 1) < 2 * tail) / 1e9


def f_tail(f: float, between: int, within: int) -> float:
    """The chance of a ratio of variances above `f`, with these degrees of freedom."""
    return _beta_cdf(within / (within + between * f), within / 2, between / 2)


def sign_test_rank(count: int) -> int:
    """The place from either end of sorted samples that bounds their median. It is 0 with fewer than six."""
    return bisect(range(count), TAIL, key=lambda heads: _beta_cdf(0.5, count - heads, heads + 1))


def _beta_cdf(x: float, a: float, b: float) -> float:
    """By the continued fraction of DLMF 8.17.22, on the side of the mean where it converges quickly."""
    if is_mirrored := x > (a + 1) / (a + b + 2):
        x, a, b = 1 - x, b, a
    rest = 0.0
    for m in reversed(range(20 + math.isqrt(int(a + b)))):
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        rest = odd / (1 + even / (1 + rest))
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    share = math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * (1 + rest)) if x else 0.0
    return 1 - share if is_mirrored else share
