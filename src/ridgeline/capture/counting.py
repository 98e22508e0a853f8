"""`ridgeline.count`: the work of a call, with no timing and no need for real data."""

from collections.abc import Iterable
from contextlib import nullcontext

import torch

from ridgeline.capture import modes
from ridgeline.capture.events import in_bulk
from ridgeline.capture.internals.tensors import uncached_fake_ops
from ridgeline.capture.profiler import Capture
from ridgeline.capture.runner import check_callable
from ridgeline.cost.calls import Call, find_calls
from ridgeline.cost.device_work import launching
from ridgeline.errors import warn
from ridgeline.records import Op, Work
from ridgeline.records.profile import short_name
from ridgeline.timing import Step

OTHER_THREADS = "(ops on other threads)"


def calls_in(fn: Step, known: Iterable[torch.nn.Module] = ()) -> list[Call]:
    """Of one call of `fn`, with compiled code run eagerly."""
    return captured_calls(Capture(known, all_threads=True), fn)


def captured_calls(capture: Capture, fn: Step, watcher: modes.Watcher | None = None) -> list[Call]:
    """`watcher` sees each op, and leaves no mark on the calls."""
    with torch.compiler.set_stance("force_eager"), uncached_fake_ops(), capture.running(), capture.step():  # noqa: SIM117
        with watcher or nullcontext():
            fn()
    step = capture.steps()[0]
    if watcher:
        modes.look_through(step)
    for note in capture.unseen():
        warn(note)
    with in_bulk():
        calls = find_calls(step)
    if capture.unseen():
        calls.append(Call(OTHER_THREADS, None, "forward", None, None, Op(OTHER_THREADS, 0, 0)))
    return calls + [call for call in launching(calls) if call.cost is None]  # kernels that no op launched


def count(fn: Step) -> Work:
    """Calls `fn` once and returns its FLOPs and compulsory bytes. Tensors may be real, fake or meta.

    Compiled code is counted as its eager form. Ops with no rule are left out, named in `uncosted` and
    warned about; if there is no other work, the figures are None.
    """
    check_callable(fn)
    calls = calls_in(fn)
    work = sum((call.cost or Work(uncosted=(call.name,)) for call in calls), Work())
    if not work.uncosted:
        return work
    if ruleless := [short_name(name) for name in work.uncosted if name != OTHER_THREADS]:
        warn(f"The count leaves out {', '.join(ruleless)}: no cost rule applies. See ridgeline.rule.")
    return work if work.bytes or work.flops else Work(None, None, None, work.uncosted)  # type: ignore[arg-type]
