from dataclasses import replace

import numpy as np
import pytest
from routing import made_up

from ridgeline.errors import RidgelineWarning
from ridgeline.records.policy import Rule
from ridgeline.routing import fitting, mapping
from ridgeline.routing.timings import combine, summarise

POWERS = [2**power for power in range(8)]


def test_a_product_gives_one_rule_where_the_times_cross():
    rule = fitting.fit(made_up.timings(noise=0.02)).rule
    assert (rule.product, rule.then, rule.otherwise) == ({"batch": 1, "N": 1}, "cpu", "gpu")
    assert rule.at_most == pytest.approx(1111, rel=0.25)  # the points on each side are 512 and 2,048


def test_a_corner_is_found_though_no_single_split_pays():
    backends = {"usual": lambda a, b: 2, "corner": lambda a, b: 1 if 4 <= a <= 16 and 4 <= b <= 16 else 9}
    timings = made_up.timings({"a": POWERS, "b": POWERS}, backends)
    assert timings.regrets_of(fitting.fit(timings)).max() == 1


@pytest.mark.parametrize("rest", [{}, {"b": [1, 2, 4, 8]}])
def test_a_cliff_on_a_linear_grid_keeps_its_place(rest):
    backends = {"a": lambda n, b=1: n * b, "fits": lambda n, b=1: n * b * (0.8 if n <= 250 else 10)}
    rule = fitting.fit(made_up.timings({"n": range(10, 410, 10)} | rest, backends, 0.02)).rule
    assert (rule.product, rule.then, rule.otherwise) == ({"n": 1}, "fits", "a")
    assert 250 <= rule.at_most < 260


def test_noise_earns_no_rule():
    backends = {"a": lambda *_: 1, "b": lambda *_: 1.03}
    assert fitting.fit(made_up.timings({"m": POWERS, "n": POWERS}, backends, 0.02)).rule == "a"


@pytest.mark.parametrize(("count", "factors", "points"), [(6, "abc", 200), (4, "abcd", 200), (2, "ab", 30_000)])
def test_the_product_is_found_among_scattered_points(count, factors, points):
    grid = np.exp(np.random.default_rng(0).uniform(0, 6, (points, count))).tolist()
    backends = {"cpu": lambda *p: np.prod(p[: len(factors)]), "gpu": lambda *_: 20.0 ** len(factors)}
    timings = combine("", "abcdef"[:count], made_up.readings(grid, backends))
    assert fitting.fit(timings).rule.product == dict.fromkeys(factors, 1)


def test_zeros_flags_and_fractions():
    backends = {"dense": lambda d, flag: 1, "sparse": lambda d, flag: 9 if flag else 0.01 + 20 * d}
    timings = made_up.timings({"density": [0, 0.001, 0.01, 0.1, 1], "flag": [0, 1]}, backends)
    policy = fitting.fit(timings)
    assert timings.regrets_of(policy).max() == 1
    assert policy.ranges == {"density": (0, 1), "flag": (0, 1)}


def test_a_backend_is_kept_from_where_it_fails():
    backends = {"cpu": lambda n, b: n * b, "gpu": lambda n, b: n * b / 10 if n <= 16 else None, "no": lambda *_: None}
    rule = fitting.fit(made_up.timings({"n": POWERS, "b": [1, 2, 4]}, backends)).rule
    assert (rule.product, rule.then, rule.otherwise) == ({"n": 1}, "gpu", "cpu")
    assert 16 <= rule.at_most < 32


def test_a_failure_that_no_small_policy_avoids_is_reported():
    backends = {"even": lambda n: None if n % 2 else 1, "odd": lambda n: 1 if n % 2 else None}
    with pytest.warns(RidgelineWarning, match="picks a backend that failed"):
        fitting.fit_and_score(made_up.timings({"n": range(1, 25)}, backends))


def test_one_point_gives_its_best_and_no_score():
    policy = fitting.fit_and_score(made_up.timings({"batch": [1], "N": [2]}))
    assert (policy.rule, policy.regret) == ("cpu", None)


def test_the_order_of_rows_and_columns_does_not_matter():
    rows = list(made_up.readings(made_up.GRID, made_up.CONTEST, 0.2))
    turned = [row._replace(point=row.point[::-1]) for row in reversed(rows)]
    first, second = fitting.fit(combine("", ["batch", "N"], rows)), fitting.fit(combine("", ["N", "batch"], turned))
    assert isinstance(first.rule, Rule)
    assert first.rule == second.rule


def test_a_held_out_point_has_no_say_in_its_own_choice():
    timings = made_up.timings()
    ms = timings.ms.copy()
    ms[0] = 1000, 0.001
    changed = replace(timings, ms=ms)
    assert changed.choices(fitting.fit(changed))[0] == 1
    assert fitting.held_out_choices(changed)[0] == 0
    assert fitting.cross_validate(changed).worst == pytest.approx(1e6)
    assert summarise(timings.regrets_at(fitting.held_out_choices(timings))).points == 25


def test_the_map_holds_each_choice_beside_the_fastest():
    timings = made_up.timings().take(np.arange(24))
    (sheet,) = mapping.sheets(fitting.fit(timings), timings)
    assert (sheet.x, sheet.y, len(sheet.cells)) == ("batch", "N", 25)
    assert (sheet.cells[0], sheet.cells[-1]) == ((1, 2, "cpu", "cpu", 1), (256, 512, "gpu", None, None))
