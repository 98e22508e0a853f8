import math

import numpy as np
import pytest
from scipy import special

from ridgeline.timing.distributions import f_tail, sign_test_rank, t_quantile


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6, 11, 32, 1000, 10**5])
def test_the_t_quantile_is_scipys(count):
    assert t_quantile(count) == pytest.approx(special.stdtrit(count - 1, 0.975), rel=1e-7)


def test_the_f_tail_is_scipys_even_far_out():
    rng = np.random.default_rng(0)
    for f in [0.0, 1.0, 1e12, *rng.lognormal(0, 2, 500)]:
        between, within = int(rng.integers(1, 64)), int(2 * 10 ** rng.uniform(0, 5))
        assert f_tail(f, between, within) == pytest.approx(special.fdtrc(between, within, f), rel=1e-7, abs=1e-250)


@pytest.mark.parametrize("counts", [range(130), [1000, 1001]])
def test_the_sign_test_goes_as_far_in_as_coin_tosses_allow(counts):
    for count in counts:
        rank = sign_test_rank(count)
        fewer = sum(math.comb(count, heads) for heads in range(rank))
        assert 40 * fewer <= 2**count < 40 * (fewer + math.comb(count, rank))
