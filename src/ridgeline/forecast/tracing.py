"""`ridgeline.predict`: calls a function once to learn its ops, and forecasts them."""

from dataclasses import replace

import torch

from ridgeline import timing
from ridgeline.capture.counting import captured_calls
from ridgeline.capture.internals.attention import cpu_fuses_grouped_heads, fusing_fake_grouped_heads
from ridgeline.capture.profiler import Capture
from ridgeline.capture.runner import check_callable
from ridgeline.cost.calls import MATH_ATTENTION, Call
from ridgeline.cost.peak_memory import held_elsewhere_bytes, memory_note
from ridgeline.errors import warn
from ridgeline.forecast import predicting
from ridgeline.forecast.footprint import Footprint
from ridgeline.forecast.step import Step
from ridgeline.hardware import choice
from ridgeline.hardware.library import cuda_uses_tf32
from ridgeline.records import Hardware
from ridgeline.records.prediction import Launch, Prediction
from ridgeline.workloads import weightless

UNFUSED_GROUPS = (
    "This torch ran attention with grouped heads unfused, so peak memory includes scores that a GPU may not store. "
    "Use torch 2.9 or later."
)


def trace(fn: timing.Step, name: str, *, model: torch.nn.Module | None = None) -> Step:
    """The weights of `model` take memory whether or not the step touches them."""
    footprint = Footprint()
    footprint.include(list(model.parameters()) if model else [])
    with weightless.explaining(name), fusing_fake_grouped_heads():
        calls = captured_calls(capture := Capture([model] if model else [], all_threads=True), fn, footprint)
    if cuda_uses_tf32():
        wide = (call for call in calls if call.family == "matmul" and call.cost and call.cost.dtype == "fp32")
        for call in wide:
            call.cost = call.cost and replace(call.cost, dtype="tf32")
    step = Step.of_calls(name, calls)
    elsewhere = held_elsewhere_bytes(calls, capture.parameters())
    step.peak_memory_bytes = None if elsewhere is None else footprint.peak_bytes + elsewhere
    if elsewhere is not None:
        step.memory = footprint.parts()
        step.memory["other"] += elsewhere
    if elsewhere != 0:
        step.notes.append(memory_note(elsewhere))
    if not cpu_fuses_grouped_heads() and any(map(_has_unfused_groups, calls)):
        step.notes.append(UNFUSED_GROUPS)
    return step


def _has_unfused_groups(call: Call) -> bool:
    return bool(call.family == "attention" and call.op.find(MATH_ATTENTION) and call.op.find("aten::repeat_interleave"))


def predict_on(fn: timing.Step, device: Hardware, launch: Launch) -> Prediction:
    return predicting.forecast(trace(fn, getattr(fn, "__name__", type(fn).__name__).strip("<>")), device, launch)


def predict(fn: timing.Step, *, hardware: choice.Choice, launch: str = "eager") -> Prediction:
    """Calls `fn` once, and forecasts its time on `hardware`. Its tensors may be real, fake or meta.

    `hardware` is a name from the catalogue, a file, or "local" for this machine's CPU. `launch` is "eager", or
    "graph" for a replayed CUDA graph.
    """
    check_callable(fn)
    result = predict_on(fn, choice.resolve(hardware), predicting.parse_launch(launch))
    for note in predicting.left_out(result.rows):
        warn(note)
    return result
