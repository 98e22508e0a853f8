"""The step's own Profile. Every kernel is timed as the run goes, so no step is spent on it."""

import inspect
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import msgspec
import torch

import ridgeline.kernels.ops  # noqa: F401  # registers the rules of the kernels that have ladders
from ridgeline.capture.arguments import dtype_name
from ridgeline.cost.calls import Call
from ridgeline.cost.registry import RULES
from ridgeline.cost.rules import own
from ridgeline.cost.traffic import FREE
from ridgeline.gpt2.devices import HOST_CLOCK, Clock
from ridgeline.gpt2.kernel_set import KernelSet
from ridgeline.gpt2.trainer import Trainer
from ridgeline.records import BETWEEN_OPS, COLLECTIVE, Arg, Finding, Hardware, Op, Phase, Profile, Samples, Tensor
from ridgeline.roofline.assemble import assemble
from ridgeline.roofline.attribution import TimedStep, attribute
from ridgeline.roofline.evidence import Evidence
from ridgeline.roofline.findings import find
from ridgeline.roofline.findings.shortfalls import own_kernels

LAST_STEPS = 25
OPTIMIZING = ("squared_norm", "adamw")
ON_A_GPU = "A short kernel's time is mostly the wait for Python to launch it. A larger --batch hides that."


def _owners(trainer: Trainer) -> tuple[dict[int, str], dict[int, str]]:
    """The module that each address belongs to. Activations place the kernels that have no weight."""
    layers = {
        tensor.data_ptr(): name.rpartition(".")[0]
        for values in (trainer.weights, trainer.gradients)
        for name, tensor in values.named.items()
    }
    others = {trainer.kept.ln_f.data_ptr(): "transformer.ln_f"}
    for i, a in enumerate(trainer.kept.blocks):
        places = {".attn": a.qkv, ".mlp": a.hidden, "": a.middle}
        others |= {x.data_ptr(): f"transformer.h.{i}{part}" for part, x in places.items()}
    return layers, others


def _described(value: Any) -> Arg:
    if isinstance(value, torch.Tensor):
        at = value.data_ptr()
        return Tensor(tuple(value.shape), dtype_name(value.dtype), value.stride(), at, at)
    return list(value) if isinstance(value, tuple) else value


def _findings(evidence: Evidence) -> list[Finding]:
    """The other kinds advise on torch, which isn't running."""
    ours = [each for each in find(evidence) if each.kind == own_kernels.name]
    return ours if evidence.on_cpu else [msgspec.structs.replace(each, advice=ON_A_GPU) for each in ours]


class Recorder:
    """`kernels` stands in for a kernel set. Every step makes the same calls, so only the first's are described."""

    def __init__(self, kernels: KernelSet, trainer: Trainer, clock: Clock = HOST_CLOCK) -> None:
        self._clock = clock
        self._real, self._owners, self._logits = kernels, _owners(trainer), trainer.kept.logits.data_ptr()
        self._calls: list[Call] = []
        self._phase: Phase = "forward"
        self._marks: list[tuple[object, object]] = []
        self._steps: deque[list[float]] = deque(maxlen=LAST_STEPS)
        self._seen = 0
        self.kernels = cast(KernelSet, self)

    def __getattr__(self, name: str) -> Callable[..., None]:
        kernel = getattr(self._real, name)

        def timed(*args: Any, **named: Any) -> None:
            if not self._seen:
                self._describe(name, inspect.signature(kernel).bind(*args, **named))
            start = self._clock.mark()
            kernel(*args, **named)
            self._marks.append((start, self._clock.mark()))

        setattr(self, name, timed)
        return timed

    def _describe(self, name: str, arguments: inspect.BoundArguments) -> None:
        arguments.apply_defaults()
        op = Op(own.PREFIX + name, 0, 0, [_described(value) for value in arguments.args])
        self._phase = "optimizer" if name in OPTIMIZING else "forward" if name == "embedding" else self._phase
        addresses = [tensor.storage for tensor in op.tensors()]
        module = next((owners[at] for owners in self._owners for at in addresses if at in owners), None)
        if self._logits in addresses:
            module = "lm_head"
        elif name == "clear" or name in OPTIMIZING:
            module = "AdamW"
        rule = RULES[op.name]
        self._calls.append(Call(op.name, module, self._phase, rule.family, rule.cost(op), op))
        if name == "cross_entropy":
            self._phase = "backward"

    @contextmanager
    def collective(self, name: str, tensor: torch.Tensor) -> Iterator[None]:
        if not self._seen:
            self._calls.append(Call(name, None, "backward", COLLECTIVE, None, Op(name, 0, 0, [_described(tensor)])))
        start = self._clock.mark()
        yield
        self._marks.append((start, self._clock.mark()))

    def end_step(self, step_s: float) -> None:
        if not self._seen:
            self._calls.append(Call(BETWEEN_OPS, None, "forward", None, FREE, Op(BETWEEN_OPS, 0, 0)))
        if self._seen == 1:
            self._steps.clear()  # the first step also paid for its pages
        times_s = [self._clock.between(*marks) for marks in self._marks]
        self._steps.append([*times_s, max(0.0, step_s - sum(times_s))])
        self._marks, self._seen = [], self._seen + 1

    @property
    def flops(self) -> int:
        return sum(call.cost.flops for call in self._calls if call.cost)

    def profile(self, name: str, hardware: Hardware, **observed: Any) -> Profile | None:
        if not self._steps:
            return None
        samples = Samples([sum(times_s) for times_s in self._steps])
        steps = [TimedStep(self._calls, times_s) for times_s in self._steps]
        scored, layer_samples, _ = attribute(steps, hardware, samples.median_s)
        notes = ["There was only one step, and its times include the first touch of every buffer."] * (self._seen == 1)
        return assemble(name, scored, layer_samples, samples, hardware, notes=notes, diagnose=_findings, **observed)
