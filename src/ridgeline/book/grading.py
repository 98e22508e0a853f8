"""Grades a reader's kernel. It runs only in the emulator, in a process that can be stopped."""

import os
import re
import subprocess
import sys

import msgspec
import numpy as np

from ridgeline import units
from ridgeline.book import recording
from ridgeline.book.bench import hazards
from ridgeline.emulator.launching import emulate
from ridgeline.emulator.numbers import Array
from ridgeline.errors import InputError
from ridgeline.records.chapters import CHAPTERS

MAX_BYTES, TIMEOUT_S, MAX_STEPS, MAX_MEMORY_BYTES = 16 * 1024, 30, 50_000, 4 * 2**30
TRIALS, TOLERANCE = 2, 1e-4
HEADERS = ("cuda_fp16.h", "cuda_bf16.h", "mma.h", "cooperative_groups.h", "math.h", "float.h", "stdio.h")
DIRECTIVE = re.compile(
    rf"#[ \t]*(include[ \t]*<({'|'.join(map(re.escape, HEADERS))})>"
    r"|(define|undef|if|ifdef|ifndef|elif|else|endif|pragma[ \t]+unroll)\b)"
)
# Every spelling of # and each operator that can name a file. Without ##, no macro can paste one together.
REACHES_OUT = re.compile(r"#|%:|\?\?[=/]|__has_|_Pragma|__pragma")
COUNTS = {
    "global_sectors": "Sectors read and written",
    "global_load_sectors": "Sectors read",
    "shared_bytes": "Bytes of shared memory",
    "divergent_branches": "Divergent branches",
    "bank_conflicts": "Bank conflicts",
}


class Check(msgspec.Struct):
    passed: bool
    text: str


class Grade(msgspec.Struct):
    checks: list[Check]
    output: str = ""  # the compiler's, or the kernel's printf


def _refused(text: str, output: str = "") -> Grade:
    return Grade([Check(False, text)], output)


def grade(number: int, source: str) -> Grade:
    """In a process of its own."""
    command = [sys.executable, "-P", "-m", __name__, str(number)]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each of its threads has buffers that count against the limit
    try:
        done = subprocess.run(command, input=source.encode(), env=env, capture_output=True, timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return _refused(f"It was stopped after {TIMEOUT_S} seconds. Look for a loop that never ends.")
    if done.returncode:
        return _refused("The compiler or the emulator gave up on it, perhaps for lack of memory.")
    return msgspec.json.decode(done.stdout, type=Grade)


def _may_read_files(source: str) -> bool:
    spliced = re.sub(r"\\[\s\0]*", "", source)  # a backslash may join two lines in the middle of a word
    return bool(REACHES_OUT.search(DIRECTIVE.sub(" ", spliced)))


def grade_here(number: int, source: str) -> Grade:
    """On inputs that are new each time."""
    if _may_read_files(source):
        allowed = f"#define, #if, #pragma unroll, and an #include of {units.listing(HEADERS, 'or')}"
        return _refused(f"A kernel here may read no file. So it may have a # only in {allowed}.")
    practice = recording.experiment(CHAPTERS[number]).practice
    for _ in range(TRIALS):
        args, expected = practice.case(np.random.default_rng())
        try:
            run = emulate(source, grid=practice.grid, block=practice.block, args=args, max_steps=MAX_STEPS)
        except InputError as error:
            return _refused(str(error), "\n".join(getattr(error, "__notes__", ())))
        if (fault := _fault(args[0], expected)) or run.hazards:
            break
    spent = getattr(run, practice.figure)
    right = Check(not fault, fault or "Every output is right.")
    safe = [Check(False, text) for text in hazards(run)[:3]] or [Check(True, "No hazard.")]
    cost = f"{COUNTS[practice.figure]}: {spent:,}. The budget is {practice.budget:,}."
    return Grade([right, *safe, Check(spent <= practice.budget, cost)], run.printed[:4000])


def _fault(got: Array, expected: Array) -> str:
    wrong = ~np.isclose(got, expected, rtol=TOLERANCE, atol=TOLERANCE)
    if not wrong.any():
        return ""
    at = np.unravel_index(wrong.argmax(), wrong.shape)
    found = "was never written, or is NaN" if np.isnan(got[at]) else f"is {got[at]:.6g}"
    first = f"Element {list(map(int, at))} {found}, and should be {expected[at]:.6g}."
    return f"Wrong outputs: {wrong.sum():,} of {wrong.size:,}. {first}"


if __name__ == "__main__":
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (2 * TIMEOUT_S, 2 * TIMEOUT_S))  # in case the server is stopped first
    sys.stdout.buffer.write(msgspec.json.encode(grade_here(int(sys.argv[1]), sys.stdin.buffer.read().decode())))
