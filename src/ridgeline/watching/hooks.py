"""Listens to a script's modules, backward passes, optimizers, checkpoints and compilations, on its main thread.

Listening takes about 50 µs a step. So once quick steps have been reported, it dozes: it only counts them, until a model
is put in evaluation mode, gradients are switched off on a new line, something is saved or compiled, or a second passes.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from threading import get_ident
from time import perf_counter
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling

from ridgeline.capture.internals import loops
from ridgeline.capture.internals.compiler import around_compiles, never_compiled, transparent
from ridgeline.watching import calls, ranks, waits
from ridgeline.watching.leads import Beat
from ridgeline.watching.ledger import Doze
from ridgeline.watching.window import Window

BACKWARD = Beat("backward", None, "backward()")
NAMED = object()
QUICK_TRAINING_S, QUICK_INFERENCE_S = 20e-3, 3e-3
CALM = 3  # ordinary steps before a doze, which costs several to begin
DOZE_S = 1.0


class Hooks:
    def __init__(self, window: Window) -> None:
        self._window, self._ledger = window, window.ledger
        self._models, self._optimizers = calls.Known(calls.model_of), calls.Known(calls.optimizer_beat)
        self._thread = get_ident()
        self._in_module = self._in_backward = self._in_optimizer = self._in_save = False
        self._modules, self._backwards, self._forever = ExitStack(), ExitStack(), ExitStack()
        self._hears_modules = True
        self._compile_s = 0.0
        self._doze: Doze | None = None
        self._routine = set[object]()  # the lines that switch gradients off in every step

    def install(self) -> None:
        self._hook_modules()
        self._forever.enter_context(around_compiles(self._compile_began, self._compile_ended))
        self._backwards.enter_context(loops.around_backward(self._backward))
        loops.around_optimizers(self._optimizer)
        torch.save = torch.serialization.save = self.saving(torch.save)

    def _is_heard(self) -> bool:
        """A model that is being traced or exported doesn't run, and its tensors would record what we ask of them."""
        is_traced = torch.jit.is_tracing() or torch.compiler.is_compiling()
        return get_ident() == self._thread and self._window.is_listening and not (self._in_backward or is_traced)

    def _hook_modules(self) -> None:
        if self._hears_modules:
            self._modules.enter_context(loops.around_modules(self._module))

    @never_compiled
    def _hear(self, beat: Beat, source: object) -> None:
        window, ledger, steps = self._window, self._ledger, self._ledger.steps
        window.hear(beat)
        is_quick = (ledger.usual_s or QUICK_TRAINING_S) < QUICK_TRAINING_S
        if is_quick and ledger.steps > steps and ledger.calm >= CALM and not (window.is_open or self._in_module):
            self._doze = ledger.doze = Doze(source, perf_counter() + DOZE_S)
            if source is not BACKWARD:
                self._backwards.close()
            self._modules.close()
            self._modules.enter_context(patch.object(nn.Module, "train", self._mode(nn.Module.train)))
            for kind in (torch.no_grad, torch.inference_mode):
                self._modules.enter_context(patch.object(kind, "__enter__", self._without_grad(kind.__enter__)))

    @never_compiled
    def _count(self, doze: Doze, source: object) -> None:
        now_s = perf_counter()
        if source == doze.source:
            doze.steps, doze.last_s = doze.steps + 1, now_s
        if now_s > doze.wake_s:
            self._wake()

    @never_compiled
    def _wake(self) -> None:
        if doze := self._doze:
            self._doze = None
            self._ledger.wake()
            if doze.source is not BACKWARD:
                self._backwards.enter_context(loops.around_backward(self._backward))
            self._modules.close()
            self._hook_modules()

    def _mode(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def train(module: nn.Module, mode: bool = True) -> Any:
            if not mode and get_ident() == self._thread:
                self._wake()
            return original(module, mode)

        return train

    def _without_grad(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @never_compiled
        def enter(context: object) -> Any:
            caller, doze = sys._getframe(1), self._doze
            if (line := (caller.f_code, caller.f_lasti)) not in self._routine and doze and get_ident() == self._thread:
                self._routine |= {line} if doze.steps < 2 else set()
                self._wake()
            return original(context)

        return enter

    def _compile_began(self, *_: object) -> None:
        self._wake()
        self._modules.close()  # Dynamo would trace it
        self._compile_s = perf_counter()
        if get_ident() == self._thread:
            self._window.look_away()

    def _compile_ended(self, *_: object) -> None:
        if get_ident() == self._thread:
            self._window.look_back()
        self._ledger.turn.compiles.append((self._compile_s, perf_counter()))
        self._hook_modules()

    def _module(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @transparent
        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if self._in_module or is_dynamo_compiling() or (entered := self._enter(module, args, kwargs)) is None:
                return original(module, *args, **kwargs)
            try:
                result = original(module, *args, **kwargs)
            except BaseException:
                self._leave(False, *entered)
                raise
            self._leave(True, *entered)
            return result

        return call

    @never_compiled
    def _enter(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        window = self._window
        if not self._is_heard():
            window.ran_elsewhere |= get_ident() != self._thread and not self._in_backward
            return None
        entered_s = perf_counter()
        model, is_training, has_grad = self._models.of(module), module.training, torch.is_grad_enabled()
        is_evaluation = window.is_training and self._ledger.is_evaluation(model.weights, is_training)
        is_text = False
        if is_evaluation and not has_grad:
            window.look_away()
        elif window.is_open or not window.is_training:
            window.prepare()
            batch = calls.batch_of(model, args, kwargs) if window.is_open and not is_evaluation else None
            is_text = bool(batch and batch.tokens) or "past_key_values" in kwargs or window.is_decoding
            if batch:
                self._ledger.turn.fed(model.beat.key, batch)
        self._in_module, start_s = True, perf_counter()
        if not is_evaluation:
            self._ledger.spent_in_hook(entered_s, start_s)
        return model, is_training, has_grad, is_evaluation, is_text, start_s

    @never_compiled
    def _leave(
        self,
        is_whole: bool,
        model: calls.Model,
        is_training: bool,
        has_grad: bool,
        is_evaluation: bool,
        is_text: bool,
        start_s: float,
    ) -> None:
        window, ledger, span = self._window, self._ledger, (start_s, perf_counter())
        self._in_module = False
        if is_evaluation:
            if not has_grad:
                window.look_back()
            ledger.evaluated(span, (ledger.graded_site or window.here()) if has_grad else None)
            return
        if model.weights:
            ledger.called(model.weights, span, is_training, has_grad)
        if not is_whole or self._in_optimizer or window.is_training:
            return
        within = calls.generation(model.beat.key, start_s) if is_text else None
        ledger.spent_in_hook(span[1], perf_counter())
        if within and not within[0]:
            window.hear(model.beat._replace(kind="decode"))
        else:
            window.hear(model.beat, prompt_s=within and within[1])
        if not window.is_open and (ledger.usual_s or QUICK_INFERENCE_S) < QUICK_INFERENCE_S and window.stop_counting():
            self._hears_modules = False
            self._modules.close()

    def _backward(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @transparent
        @wraps(original)
        def backward(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or not self._enter_backward():
                return original(*args, **kwargs)
            timing = self._time_callbacks(args)
            try:
                result = original(*args, **kwargs)
            finally:
                self._leave_backward(timing)
            if self._doze:
                self._count(self._doze, BACKWARD)
            elif not (self._in_module or self._in_optimizer):
                self._hear(BACKWARD, BACKWARD)
            return result

        return backward

    @never_compiled
    def _time_callbacks(self, args: Any) -> ExitStack | None:
        if not (self._window.is_open and args and ranks.has_group()):
            return None
        (timing := ExitStack()).enter_context(waits.timing_callbacks(args[0], self._ledger.turn))
        return timing

    @never_compiled
    def _leave_backward(self, timing: ExitStack | None) -> None:
        self._in_backward = False
        if timing:
            timing.close()

    @never_compiled
    def _enter_backward(self) -> bool:
        if is_heard := self._is_heard():
            self._ledger.differentiated()
            self._in_backward = True
        return is_heard

    def _optimizer(self, original: Callable[..., Any]) -> Callable[..., Any]:
        self._window.has_optimizer = True

        @transparent
        def step(optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or self._in_optimizer or not (self._doze or self._hears_optimizer()):
                return original(optimizer, *args, **kwargs)
            self._in_optimizer = True
            try:
                result = original(optimizer, *args, **kwargs)
            finally:
                self._in_optimizer = False
            if (doze := self._doze) and doze.source == id(optimizer):
                # `_count` in place. A step leaves Python's caches cold, and a call then takes 1% of the quickest.
                doze.steps += 1
                doze.last_s = now_s = perf_counter()
                if now_s > doze.wake_s:
                    self._wake()
            elif doze and self._optimizers.has(optimizer):
                self._count(doze, id(optimizer))
            else:
                self._leave_optimizer(optimizer)
            return result

        return wraps(original)(step)

    @never_compiled
    def _hears_optimizer(self) -> bool:
        if self._in_backward:  # each parameter has its own, and the backward pass is the step
            self._window.has_optimizer = False
        return self._is_heard()

    @never_compiled
    def _leave_optimizer(self, optimizer: Any) -> None:
        self._wake()
        if not self._is_heard():
            return
        if not self._hears_modules:
            self._hears_modules = True
            self._hook_modules()
        self._hear(self._optimizers.of(optimizer), id(optimizer))

    @never_compiled
    def named(self) -> None:
        if self._doze:
            self._count(self._doze, NAMED)
        elif self._is_heard():
            self._hear(Beat("named", None, self._window.options.step or ""), NAMED)

    def saving(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @never_compiled
        @wraps(original)
        def save(*args: Any, **kwargs: Any) -> Any:
            if self._in_save or not self._is_heard():
                return original(*args, **kwargs)
            self._wake()
            self._in_save, start_s = True, perf_counter()
            self._window.look_away()
            try:
                return original(*args, **kwargs)
            finally:
                self._in_save = False
                self._ledger.save_site = self._ledger.save_site or self._window.here()
                self._window.look_back()
                self._ledger.turn.saves.append((start_s, perf_counter()))

        return save
