"""Has the driver replay a twin's plans, in place of this machine's libraries. See driver/plans.c."""

import ctypes
import re
import subprocess
import sys
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

from ridgeline.inference.plans import compiling, plan, program
from ridgeline.kernels import rungs

LISTED = (Path(__file__).with_name("driver") / "plans.c").read_text().partition("#define DECLARE")[0]
FUNCTIONS = [name.removesuffix("_streamed") for name in re.findall(r"f\((\w+_step\w*)\)", LISTED)]
FUNCTION_BASE = 2**60


def _blocks(run, tensors):
    """Their addresses and sizes. Each slot of the arena is a block, so that an overrun can't hide in the next."""
    storages = [t.untyped_storage() for t in (*tensors, *run["self"].constants, *run["inputs"], *run["outputs"])]
    slots = run["sizes"].slots
    blocks = {(run["start"] + first, end - first) for first, end in pairwise(slots)}
    return sorted(blocks | {(each.data_ptr(), each.nbytes()) for each in storages if each.nbytes()})


@contextmanager
def replayed_by(command, models):
    """Gives the names of the steps that have been planned."""
    tensors, planned = [t for model in models for t in (*model.parameters(), *model.buffers())], set()

    def replay(*_):
        run = sys._getframe(1).f_locals
        blocks, numbers, code = _blocks(run, tensors), run["numbers"].copy(), run["part"]
        homes = np.where((numbers >= FUNCTION_BASE) & (numbers < FUNCTION_BASE + len(FUNCTIONS)), -2, -1)
        numbers[homes == -2] -= FUNCTION_BASE
        for at, (start, nbytes) in enumerate(blocks):
            homes[inside := (homes == -1) & (numbers >= start) & (numbers < start + nbytes)] = at
            numbers[inside] -= start
        head = np.array(
            [len(blocks), len(numbers), len(code), *(nbytes for _, nbytes in blocks), *numbers, *homes], np.int64
        )
        driver.stdin.write(b"".join([head.tobytes(), code.tobytes(), *(ctypes.string_at(*each) for each in blocks)]))
        driver.stdin.flush()
        status = driver.stdout.read(1)
        assert status, "the driver died"
        for start, nbytes in blocks:
            ctypes.memmove(start, driver.stdout.read(nbytes), nbytes)
        return status[0]

    remote = SimpleNamespace(
        function=lambda *_: replay,
        address=lambda _, name: planned.add(name) or FUNCTION_BASE + FUNCTIONS.index(name),
        build=lambda _: None,
        check_status=rungs.check_status,
    )
    with (
        subprocess.Popen([*command, "plans"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver,
        mock.patch.object(plan, "rungs", remote),
        mock.patch.object(program, "rungs", remote),
        mock.patch.object(compiling, "rungs", remote),
    ):
        yield planned
    assert driver.returncode == 0
