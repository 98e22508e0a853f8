"""How a script's whole run divides, around the step that its profile describes."""

from typing import Literal

import msgspec

from ridgeline.records.samples import Seconds

# What ends a step, from the weakest sign to the strongest. "script" is a run with no loop, which is one step.
StepKind = Literal["script", "module", "decode", "backward", "optimizer", "named"]
Ending = Literal["running", "finished", "stopped", "interrupted", "failed", "out of memory", "killed"]


class ScriptRun(msgspec.Struct, frozen=True, kw_only=True):
    """The parts add up to `wall_s`."""

    kind: StepKind
    step: str  # what marks one, such as "AdamW.step"
    steps: int  # so far
    is_counted: bool = True  # to the end. Counting the quickest steps would slow them
    ending: Ending
    wall_s: Seconds
    start_up_s: Seconds  # until the first step has ended: imports, loading and that step
    steps_s: Seconds
    prefill_s: Seconds = 0
    evaluation_s: Seconds = 0
    checkpoint_s: Seconds = 0
    compile_s: Seconds = 0
    profiling_s: Seconds = 0  # Ridgeline's own pauses
    other_s: Seconds = 0  # after the last step


class Throughput(msgspec.Struct, frozen=True, kw_only=True):
    steps_per_s: float
    samples_per_s: float | None = None  # by the first axis of the model's input
    tokens_per_s: float | None = None
    ranks: int = 1  # whose samples and tokens are counted
    mfu: float | None = None  # model FLOP utilisation: contractions, less recomputed ones, over their dtype's peak
