"""Finds a small tree of rules with the least regret.

A split seldom pays by itself: it takes a second one to cut out a backend's corner. So each is chosen as the root of
the best tree two deep, which matrix products give for all splits at once. Then every rule is tuned under the rest.
Interpolated points around the measured ones put each bound where the times cross, and keep noise from earning a rule.
"""

import math
from collections import Counter
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ridgeline import units
from ridgeline.errors import warn
from ridgeline.records.policy import Policy, Regret, Rule
from ridgeline.routing import smoothing
from ridgeline.routing.timings import Floats, Rows, Timings, summarise

DEPTH = 4
COPIES, MEASURED = 4, 0.3  # interpolated points for each measured one, and the share of the weight that it keeps
RULE_PRICE = 0.001  # a rule must lower the geomean regret by this share
FACTOR_PRICE = 0.05  # of that again, for each further factor in its product
UNTIMED, FAILED = 0.05, 5.0  # added to the log of regret, so that neither is chosen for want of evidence
MAX_SPLITS, MAX_POINTS = 400, 2000  # to look ahead over
FOLDS, REPEATS = 5, 3
_POOLS = ThreadpoolController()


class Split(NamedTuple):
    feature: int
    at_most: float
    then: "Split | int"
    otherwise: "Split | int"


Tree = Split | int


def _products(timings: Timings) -> list[dict[int, int]]:
    """Each size's power, in such as batch x N^2 or M / N. N^2 alone would order the points as N does."""
    order, positive = timings.order, timings.points.min(0) > 0
    choose = combinations_with_replacement if len(order) <= 4 else combinations
    factors = [*choose(order, 2), *choose(order, 3), *combinations(order, max(4, len(order)))]
    mixed = map(Counter, factors)
    ratios = ({a: 1, b: -1} for a, b in combinations(order, 2) if positive[b])
    return [*({size: 1} for size in order), *(product for product in mixed if len(product) > 1), *ratios]


def _rounded(bound: float, values: Floats) -> float:
    """The fewest digits that leave each value on its side. A fraction on the bound could round to the other."""
    whole = (values == values.round()).all()
    for digits in range(2, 17):
        short = float(f"{bound:.{digits}g}")
        short = float(math.floor(short)) if whole else short
        if ((values <= short) == (values <= bound)).all() and (whole or not np.isclose(values, short, atol=0).any()):
            return short
    return bound


def _costs(timings: Timings) -> Floats:
    costs: Floats = np.log(timings.regrets) + UNTIMED * np.isnan(timings.ms) + FAILED * timings.failed
    return costs


class _Search:
    def __init__(self, timings: Timings) -> None:
        points, self.costs, self.products = timings.points, _costs(timings), _products(timings)
        factors = np.array([sum(map(abs, product.values())) for product in self.products])
        self.prices = RULE_PRICE * len(points) * (1 + FACTOR_PRICE * (factors - 1))
        if len(points) <= smoothing.MAX_POINTS:
            around = smoothing.scatter(timings, COPIES)
            points = np.vstack([points, around.points])
            self.costs = np.vstack([self.costs * MEASURED, _costs(around) * (1 - MEASURED) / COPIES])
        self.values = np.stack([(points[:, list(p)] ** list(p.values())).prod(1) for p in self.products])

    def sides(self, split: Split, rows: Rows) -> tuple[Rows, Rows]:
        below = self.values[split.feature, rows] <= split.at_most
        return rows[below], rows[~below]

    def point_costs(self, tree: Tree, rows: Rows) -> Floats:
        if not isinstance(tree, Split):
            costs: Floats = self.costs[rows, tree]
            return costs
        below = self.values[tree.feature, rows] <= tree.at_most
        return np.where(below, self.point_costs(tree.then, rows), self.point_costs(tree.otherwise, rows))

    def price(self, tree: Tree) -> float:
        if not isinstance(tree, Split):
            return 0
        return float(self.prices[tree.feature]) + self.price(tree.then) + self.price(tree.otherwise)

    def cheapest(self, rows: Rows, *trees: Tree) -> Tree:
        return min(trees, key=lambda tree: round(self.point_costs(tree, rows).sum() + self.price(tree), 9))

    def candidates(self, rows: Rows) -> tuple[Rows, Floats]:
        """Features and bounds that each divide these points in their own way."""
        features, bounds, each = [], [], MAX_SPLITS // len(self.values)
        for feature, values in enumerate(self.values[:, rows]):
            lows = np.unique(values)[:-1]
            lows = lows[np.linspace(0, len(lows) - 1, min(each, len(lows))).round().astype(int)]
            features += [feature] * len(lows)
            bounds += lows.tolist()
        if not features:
            return np.array([], int), np.array([])
        below = self.values[:, rows][features] <= np.array(bounds)[:, None]
        distinct = np.sort(np.unique(np.packbits(below, 1), axis=0, return_index=True)[1])
        return np.array(features, int)[distinct], np.array(bounds)[distinct]

    def grow(self, rows: Rows, depth: int) -> Tree:
        leaf = int(self.costs[rows].sum(0).argmin())
        if not depth or (self.costs[rows, leaf] - self.costs[rows].min(1)).sum() <= self.prices[0]:
            return leaf
        sample = rows if len(rows) <= MAX_POINTS else np.random.default_rng(0).choice(rows, MAX_POINTS, replace=False)
        features, bounds = self.candidates(sample)
        if not len(features):
            return leaf
        below = (self.values[:, sample][features] <= bounds[:, None]).astype(np.float32)
        costs, prices = (self.costs[sample] * len(rows) / len(sample)).astype(np.float32), self.prices[features]
        totals, inside = costs.sum(0), below @ costs
        best = [inside.min(1), (totals - inside).min(1)]
        if depth > 1:
            quarters = np.full((4, len(below), len(below)), np.inf, np.float32)  # for each pair of splits
            for cost, total, first in zip(costs.T, totals, inside.T, strict=True):
                both = (below * cost) @ below.T
                second_only = first - both
                for least, part in zip(quarters, (both, first[:, None] - both, second_only), strict=False):
                    np.minimum(least, part, out=least)
                np.minimum(quarters[3], (total - first)[:, None] - second_only, out=quarters[3])
            best = [
                np.minimum(best[side], (quarters[2 * side : 2 * side + 2].sum(0) + prices).min(1)) for side in (0, 1)
            ]
        at = (best[0] + best[1] + prices).argmin()
        split = Split(int(features[at]), float(bounds[at]), leaf, leaf)
        then, otherwise = (self.grow(side, depth - 1) for side in self.sides(split, rows))
        return self.cheapest(rows, leaf, split._replace(then=then, otherwise=otherwise))

    def tune(self, tree: Tree, rows: Rows, depth: int) -> Tree:
        """Gives each rule the best product and bound for the branches that it has, and drops those that don't pay."""
        if not isinstance(tree, Split) or len(rows) < 2:
            return self.grow(rows, min(depth, 2))
        order = self.values[:, rows].argsort(1, kind="stable")
        ranked = np.take_along_axis(self.values[:, rows], order, 1)
        losses = (self.point_costs(tree.then, rows) - self.point_costs(tree.otherwise, rows))[order].cumsum(1)[:, :-1]
        losses = np.where(ranked[:, 1:] > ranked[:, :-1], losses + self.prices[:, None], np.inf).round(9)
        feature, first = np.unravel_index(losses.argmin(), losses.shape)
        ties = np.flatnonzero(losses[feature] == losses[feature, first])
        at = ties[len(ties) // 2]  # of bounds that are as good, the middle one is the safest
        middle = math.sqrt(ranked[feature, at]) * math.sqrt(ranked[feature, at + 1])
        split = tree._replace(feature=int(feature), at_most=middle)
        inside, outside = self.sides(split, rows)
        then, otherwise = self.tune(tree.then, inside, depth - 1), self.tune(tree.otherwise, outside, depth - 1)
        return self.cheapest(rows, then, otherwise, split._replace(then=then, otherwise=otherwise))


def fit(timings: Timings) -> Policy:
    with _POOLS.limit(limits=1, user_api="blas"):  # the products are small, and threads would wait for busy cores
        search = _Search(timings)
        rows, measured = np.arange(len(search.costs)), np.arange(len(timings.points))
        tree = search.grow(rows, DEPTH)
        for _ in range(DEPTH):
            if tree == (tree := search.tune(tree, rows, DEPTH)):
                break

    def named(tree: Tree, rows: Rows) -> Rule | str:
        if not isinstance(tree, Split):
            return timings.backends[tree]
        inside, outside = search.sides(tree, rows)
        if not (len(inside) and len(outside)):  # only interpolated points asked for this rule
            return named(tree.then if len(inside) else tree.otherwise, rows)
        if (then := named(tree.then, inside)) == (otherwise := named(tree.otherwise, outside)):
            return then
        product = {timings.sizes[size]: power for size, power in search.products[tree.feature].items()}
        return Rule(product, _rounded(tree.at_most, search.values[tree.feature, measured]), then, otherwise)

    ranges = {name: (min(all_), max(all_)) for name, all_ in zip(timings.sizes, timings.points.T.tolist(), strict=True)}
    rule = named(tree, measured)
    return Policy(sizes=timings.sizes, backends=timings.backends, rule=rule, source=timings.source, ranges=ranges)


def held_out_choices(timings: Timings, seed: int = 0) -> Rows:
    """Each point's backend, by a policy that was fitted without any of that point's times. It takes two points."""
    folds = np.random.default_rng(seed).permutation(len(timings.points)) % FOLDS
    chosen = np.zeros(len(folds), int)
    for fold in np.unique(folds):
        chosen[folds == fold] = timings.take(folds == fold).choices(fit(timings.take(folds != fold)))
    return chosen


def cross_validate(timings: Timings) -> Regret:
    return summarise(np.stack([timings.regrets_at(held_out_choices(timings, seed)) for seed in range(REPEATS)]))


def fit_and_score(timings: Timings) -> Policy:
    policy = fit(timings)
    if len(failures := np.flatnonzero(timings.failed[np.arange(len(timings.points)), timings.choices(policy)])):
        warn(f"At {units.plural(len(failures), 'point')}, the policy picks a backend that failed there.")
    policy.regret = cross_validate(timings) if len(timings.points) > 1 else None
    return policy
