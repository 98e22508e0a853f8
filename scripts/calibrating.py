"""What the fits to whole runs share."""

import numpy as np
from scipy.optimize import least_squares

PULL = 0.25  # of a term that lies one spread from its first guess, against one run's error
WILD = 0.8
OUTLYING = 0.1  # errors beyond this count by their size, and not by its square


def joined(items):
    if isinstance(items[0], dict):
        return {key: np.concatenate([each[key] for each in items]) for key in items[0]}
    return np.concatenate(items)


def rounded(terms):
    return {name: float(f"{value:.4g}") for name, value in terms.items()}


def fit_terms(priors, errors, weights, start=None, pull=PULL):
    """`priors` has each term's first guess and spread. `errors` gives logarithms, which are NaN where unmeasured."""
    guess, spread = np.array(list(priors.values()), float).T

    def named(x):
        return dict(zip(priors, np.exp(x).tolist(), strict=True))

    def residuals(x):
        # A relative error, which is what is reported, but bounded: some runs aren't what their rows say.
        each = WILD * np.tanh(np.expm1(np.nan_to_num(errors(named(x)))).ravel() / WILD)
        soft = np.sign(each) * OUTLYING * np.sqrt(2 * (np.hypot(1, each / OUTLYING) - 1))
        return np.concatenate([soft * np.sqrt(weights).ravel(), pull * (x - np.log(guess)) / spread])

    first = np.log([start[name] for name in priors] if start else guess)
    return rounded(named(least_squares(residuals, first, ftol=1e-4).x))


def left_out(runs, errors_without, key=None, value=None):
    """Each run's errors under a fit that lacked its family. Those whose `key` is `value` are dropped."""
    families, found = np.array([run["family"] for run in runs]), 0
    for family in set(families):
        found = np.where(families == family, errors_without("family", family), found)
    return found[..., [key is None or run[key] != value for run in runs]]


def half_width(errors):
    """Of an interval that holds 80% of them."""
    return round(float(np.nanquantile(np.abs(errors), 0.8)), 3)
