"""Which fault a script was asked for, and its own measure of its steps, printed as it exits."""

import atexit
import json
import resource
import sys
import time

import psutil

FAULT = sys.argv[1] if len(sys.argv) > 1 else "none"
STEPS = 60
WARM_UP = 10
_marks = []


def tick():
    """Called once a step."""
    if len(_marks) == 0:
        atexit.register(_report)
    resident = psutil.Process().memory_info().rss if len(_marks) in (WARM_UP, STEPS - 2) else None
    _marks.append((time.perf_counter(), resident))


def _report():
    if len(_marks) < STEPS - 1:
        return
    (start_s, start_bytes), (end_s, end_bytes) = _marks[WARM_UP], _marks[STEPS - 2]
    steps = STEPS - 2 - WARM_UP
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    figures = {"time": (end_s - start_s) / steps, "growth": (end_bytes - start_bytes) / steps, "peak": peak}
    print("\nmeter", json.dumps(figures))
