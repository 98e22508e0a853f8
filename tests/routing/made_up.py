"""Timings from formulas, so that the best choice at any size is known."""

from itertools import product

import numpy as np

from ridgeline import tables
from ridgeline.routing.timings import Reading, combine

GRID = {"batch": [1, 4, 16, 64, 256], "N": [2, 8, 32, 128, 512]}
# They cross at batch x N = 1 / 0.0009 = 1,111.
CONTEST = {"cpu": lambda batch, n: 0.001 * batch * n, "gpu": lambda batch, n: 1 + 0.0001 * batch * n}
ODD_SIZES = ["class", '[b]é "x"*/\\']
ODD_BACKENDS = ["</script><img src=x>cpu", '=1+1 "??/\n\x1b[31m', "choose", "Choose!", "名"]


def readings(grid, backends, noise=0.0):
    """A formula gives None where its backend fails."""
    rng = np.random.default_rng(0)
    for point in product(*grid.values()) if isinstance(grid, dict) else grid:
        for name, formula in backends.items():
            ms = formula(*point)
            yield Reading(0, tuple(map(float, point)), name, ms and float(ms * np.exp(noise * rng.normal())))


def timings(grid=GRID, backends=CONTEST, noise=0.0):
    return combine("made-up.csv", list(grid), readings(grid, backends, noise))


def write(path, grid=GRID, backends=CONTEST):
    rows = ([*r.point, r.backend, int(r.ms is not None), r.ms] for r in readings(grid, backends))
    path.write_bytes(tables.to_csv([[*grid, "backend", "ok", "ms"], *rows]))
    return path


def odd():
    """Each backend wins in a band of the first size."""
    backends = {name: lambda a, b, at=at: 1 + abs(np.log2(a) - at) for at, name in enumerate(ODD_BACKENDS)}
    return dict(zip(ODD_SIZES, ([1, 2, 4, 8, 16], [1, 2, 4]), strict=True)), backends
