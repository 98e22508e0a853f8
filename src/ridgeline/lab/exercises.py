"""Four exercises. The first call writes a file to start from, and later ones check it."""

import dataclasses
import types
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ridgeline import store, units
from ridgeline.capture.counting import count
from ridgeline.errors import InputError, UserCodeError
from ridgeline.hardware.machine import measure_cpu
from ridgeline.lab import rungs
from ridgeline.lab.wording import compared
from ridgeline.ladder import problems, user_code
from ridgeline.ladder.climb import climb

RUNG_SHAPE, RUNG_GAIN = (256, 256, 256), 4
SMALL, LARGE = 2**18, 2**28
MAX_SLOWDOWN = 50  # against C: NumPy on a busy machine passes, and a wrong formula is further off


class Check(NamedTuple):
    passed: bool
    found: str


def _check(passed: bool, found: str, hint: str) -> Check:
    return Check(bool(passed), f"{found}." if passed else f"{found}. {hint}".strip())


def _theirs(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except (InputError, UserCodeError):
        raise
    except Exception as error:
        raise UserCodeError from error


def _function(module: types.ModuleType, name: str) -> Callable[..., Any]:
    if not callable(found := getattr(module, name, None)):
        raise InputError(f"Your file has no function {name}. To start again, delete the file and run this once more.")
    return lambda *args: _theirs(partial(found, *args))


def _op(path: Path) -> Iterator[Check]:
    mix = _function(_theirs(partial(user_code.imported, path)), "mix")
    for rows, columns, dtype in (4, 8, torch.float32), (33, 5, torch.float32), (16, 64, torch.bfloat16):
        (x, y), weight = torch.ones(2, rows, columns, dtype=dtype), torch.ones(columns, dtype=dtype)
        work = _theirs(partial(count, partial(mix, x, y, weight)))  # their rule runs inside `count`
        case = f"[{rows}, {columns}] in {str(dtype).removeprefix('torch.')}"
        if work.uncosted:
            yield Check(False, f"{case}: no rule gave a count for lab::mix.")
            return
        flops, nbytes = 3 * x.numel(), 3 * x.nbytes + weight.nbytes
        yield _check(work.flops == flops, f"{case}: {work.flops} FLOPs", "Count the operations behind each output.")
        yield _check(work.bytes == nbytes, f"{case}: {work.bytes} bytes", "Count each input once, and the output.")


def _cache(path: Path) -> Iterator[Check]:
    module = _theirs(partial(user_code.imported, path))
    bandwidth, edges = _function(module, "bandwidth"), _function(module, "edges")
    sizes, random = [2**power for power in range(13, 29)], np.random.default_rng(0)
    for steps in [2**15, 2**20, 2**25], [2**16, 2**22], []:
        rates = [2e11 / 2 ** sum(size > step for step in steps) * random.uniform(0.96, 1.04) for size in sizes]
        found = edges(list(sizes), rates)
        right = isinstance(found, list | tuple | np.ndarray) and np.array_equal(found, steps)
        text = f"edges: on a curve that falls after {steps or 'no size'}, it found {found!r:.80}"
        yield _check(right, text, "Compare each rate with the next.")
    reference = measure_cpu(1).sweep
    for size in SMALL, LARGE:
        ours, theirs = min(reference, key=lambda point: abs(point.bytes - size)).read, bandwidth(size)
        if not (isinstance(theirs, Real) and 0 < float(theirs) < 1e20):
            yield Check(False, f"bandwidth: it returned {theirs!r:.40}, and not a number of bytes a second.")
            return
        rate = float(theirs)
        text = f"bandwidth: {units.byte_rate(rate)} at {units.cache_size(size)}, and C reads {units.byte_rate(ours)}"
        hint = "Divide all the bytes read by the time." if rate < ours else "Is every byte filled, and really read?"
        yield _check(ours / MAX_SLOWDOWN < rate < 2 * ours, text, hint)


def _rung(path: Path) -> Iterator[Check]:
    problem = dataclasses.replace(problems.find("matmul"), benchdnn=None)
    for shape in (37, 53, 29), RUNG_SHAPE:
        ladder, _ = climb(problem, shape, 1, path.absolute())
        naive, yours = ladder.rungs[0], next(rung for rung in ladder.rungs if rung.kind == "yours")
        text = f"{'x'.join(map(str, shape))}: {yours.detail or 'the product is right'}"
        yield _check(yours.status == "ok", text, "c holds no zeros to begin with." if yours.status == "wrong" else "")
        if yours.status != "ok":
            return
    gain = rungs.gain(naive, yours)
    text = f"It is {compared(gain, 'three plain loops')}, measured"
    yield _check(gain >= RUNG_GAIN, text, f"The aim is {RUNG_GAIN}x. Make the inner loop walk along a row of b.")


def _quantise(path: Path) -> Iterator[Check]:
    quantise = _function(_theirs(partial(user_code.imported, path)), "quantise")
    even = torch.randn(6, 40, generator=torch.Generator().manual_seed(0))
    sizes = {
        "even channels": [1] * 6,
        "uneven channels": [0.01, 1, 100, 1, 0.1, 10],
        "a channel of zeros": [1, 0, 1, 1, 1, 1],
    }
    for case, factors in sizes.items():
        weight = even * torch.tensor(factors)[:, None]
        match quantise(weight.clone()):
            case (torch.Tensor(dtype=torch.int8, shape=(6, 40)) as values, torch.Tensor(shape=(6,)) as scales):
                error = (values * scales[:, None] - weight).abs().amax(1)
                steps = (weight.abs().amax(1) / 127).clamp(min=1e-20)
                worst = float((error / steps).max())
                text = f"{case}: the worst error is {worst:.3g} steps, a step being 1/127 of a channel's largest weight"
                yield _check(worst <= 0.51, text, "Rounding to the nearest of those steps is off by 0.5 at most.")
            case _:
                yield Check(False, f"{case}: it must return int8 values of [6, 40] and scales of [6].")


EXERCISES = {
    "op": ("op.py", _op),
    "cache": ("cache.py", _cache),
    "rung": ("rung.c", _rung),
    "quantise": ("quantise.py", _quantise),
}


def attempt(name: str, folder: Path) -> tuple[Path, list[Check]]:
    """The exercise's file, and its checks. There are none if the file has just been written."""
    if (key := name.strip().lower().replace("quantize", "quantise")) not in EXERCISES:
        raise InputError(f"There is no exercise {name!r:.40}. Choose {units.listing(list(EXERCISES), 'or')}.")
    file, check = EXERCISES[key]
    with store.claimed(folder):  # and so not while a lab is timing there
        if (path := folder / file).exists():
            return path, list(check(path))
        store.write(path, files(__package__).joinpath(f"starters/{file}.in").read_bytes())
    return path, []
