"""The user's step with some candidates applied, in a way that can be switched on and off between rounds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import nn

from ridgeline.hardware.library import using_threads
from ridgeline.inference.model import accelerate
from ridgeline.timing import Step
from ridgeline.tuning.candidates import BF16, CHANNELS_LAST, COMPILE, NO_GRAD, WEIGHTS, Candidate
from ridgeline.tuning.subject import Subject


@contextmanager
def _channels_last(models: Sequence[nn.Module]) -> Iterator[None]:
    """In the parameters themselves, so that an optimizer still finds them."""
    kept = {p: p.data for model in models for p in model.parameters() if p.ndim == 4}
    try:
        for p in kept:
            p.data = p.data.to(memory_format=torch.channels_last)
        yield
    finally:
        for p, data in kept.items():
            p.data = data.copy_(p.data)


class Variant:
    """With no candidates, it is the step as it stands."""

    def __init__(self, subject: Subject, candidates: Sequence[Candidate] = ()) -> None:
        self.subject, self.candidates = subject, candidates
        self._names = {candidate.name for candidate in candidates}
        self._threads = next((c.threads for c in candidates if c.threads), torch.get_num_threads())
        self._weights = next((WEIGHTS[name] for name in self._names if name in WEIGHTS), None)
        self._no_grad = subject.idle_gradients and bool(self._weights or NO_GRAD in self._names)
        self._kept: list[nn.Module] = []
        self._step, self._forwards = subject.step, dict[nn.Module, Callable[..., Any]]()

    def build(self) -> None:
        # A frozen model takes its own copy of the weights, in the layout that they have now.
        with using_threads(self._threads), _channels_last(self.subject.models if CHANNELS_LAST in self._names else ()):
            for model in self.subject.models if self._weights or COMPILE in self._names else ():
                changed = accelerate(model, weights=self._weights) if self._weights else model
                self._forwards[model] = torch.compile(changed.forward) if COMPILE in self._names else changed.forward
                self._kept.append(changed)  # its forward may hold it only weakly
        if COMPILE in self._names and not self.subject.models:
            self._step = torch.compile(self.subject.step)

    @contextmanager
    def applied(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(using_threads(self._threads))
            if self._no_grad:
                stack.enter_context(torch.no_grad())
            if CHANNELS_LAST in self._names:
                stack.enter_context(_channels_last(self.subject.models))
            for model, forward in self._forwards.items():
                stack.enter_context(mock.patch.object(model, "forward", forward))
            yield

    def run(self, step: Step | None = None) -> object:
        """Autocast is entered for each call, as it would be in a loop: that is when it converts the weights."""
        if BF16 not in self._names:
            return (step or self._step)()
        with torch.autocast(self.subject.device, torch.bfloat16):
            return (step or self._step)()

    def code(self) -> list[str]:
        lines = [f"torch.set_num_threads({c.threads})" for c in self.candidates if c.threads]
        if CHANNELS_LAST in self._names:
            lines.append("model = model.to(memory_format=torch.channels_last)")
        if self._weights:
            option = "" if self._weights == "fp32" else f', weights="{self._weights}"'
            lines.append(f"model = ridgeline.accelerate(model{option})")
        if COMPILE in self._names:
            lines.append("model.compile()" if self.subject.models else "step = torch.compile(step)")
        if self._no_grad:
            lines.append("step = torch.no_grad()(step)")
        if BF16 in self._names:
            lines.append(f'step = torch.autocast("{self.subject.device}", torch.bfloat16)(step)')
        return lines
