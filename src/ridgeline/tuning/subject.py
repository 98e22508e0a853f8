"""What a step does besides computing its result, which says what may be changed without changing its behaviour."""

import gc
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn

from ridgeline import units
from ridgeline.capture.internals.dispatcher import without_functorch
from ridgeline.capture.internals.module_tables import parameters_of
from ridgeline.capture.internals.tensors import version
from ridgeline.capture.modules import ModuleMarks
from ridgeline.timing import Step
from ridgeline.tuning.candidates import ACCELERATE, NO_GRAD, WEIGHTS
from ridgeline.tuning.outputs import leaves

KEEPS_GRADIENTS = "the step keeps its autograd graph or returns a loss, and its gradients would be lost"
WRITES_WEIGHTS = "the step changes its model's weights, and a frozen model wouldn't follow"
SAMPLED_WEIGHTS = 4096


class Subject(NamedTuple):
    step: Step
    models: list[nn.Module]  # the outermost modules that it calls
    device: str
    idle_gradients: bool  # it records them, and has no backward pass
    ruled_out: dict[str, str]  # the candidates that would change its behaviour, and how


@contextmanager
def _in_training_mode() -> Iterator[set[str]]:
    """The kinds of module that ask for their mode, and are told that it is training.

    Outputs can't show this: a rare dropout or a batch norm's running mean may stay within any tolerance.
    """
    kinds = set()

    def read(module: nn.Module) -> object:
        if "training" not in vars(module):
            raise AttributeError("training")  # a scripted module keeps it elsewhere
        if vars(module)["training"]:
            kinds.add(type(module).__name__)
        return vars(module)["training"]

    spy = property(read, lambda module, mode: vars(module).update(training=mode))
    with mock.patch.object(nn.Module, "training", spy, create=True):
        yield kinds


def _keeps_gradients(step: Step) -> bool:
    """For a backward pass that comes later: its graph outlives its result, or that result is a loss."""
    saved = []

    def save(t: Tensor) -> Tensor:
        saved.append(weakref.ref(kept := t.detach()))
        return kept

    with torch.autograd.graph.saved_tensors_hooks(save, lambda t: t):
        returns_loss = any(isinstance(t, Tensor) and t.grad_fn and not t.ndim for t in leaves(step()))
    gc.collect()
    return returns_loss or any(each() is not None for each in saved)


def _fingerprint(t: Tensor | None) -> object:
    """Of the bits, so that the smallest write shows, and a NaN equals itself."""
    if type(t) is not nn.Parameter or t.dtype != torch.float32 or not t.is_cpu or t.layout != torch.strided:
        return type(t)
    with without_functorch():
        bits = t.detach().view(torch.int32).flatten()
        sample = bits[:: len(bits) // SAMPLED_WEIGHTS | 1]  # a sum is blind to their order, and to pairs of signs
        return t.is_inference() or version(t), int(bits.sum(dtype=torch.int32)), hash(sample.numpy().tobytes())


@contextmanager
def _written(models: list[nn.Module]) -> Iterator[set[nn.Module]]:
    """The modules whose weights change. It looks at each call too, since a step may end on the ones it began with."""

    def fingerprints(module: nn.Module) -> list[object]:
        return [_fingerprint(t) for _, t in parameters_of(module).items()]

    before = {module: fingerprints(module) for model in models for module in model.modules()}
    changed: set[nn.Module] = set()

    def look(called: nn.Module, _: object = None) -> None:
        if not torch.compiler.is_compiling() and not changed:
            modules = called.modules() if called in models else [called]
            changed.update(module for module in modules if fingerprints(module) != before.get(module, []))

    with ExitStack() as hooks:
        for module in before:
            if module in models or parameters_of(module):
                hooks.enter_context(nn.Module.register_forward_pre_hook(module, look))  # a scripted one's own refuses
        yield changed
    for model in models:
        look(model)


def subject_of(step: Step, device: str, *, trains: bool) -> Subject:
    calls = ModuleMarks(), ModuleMarks()
    for marks in calls:
        with marks.marking():
            step()
    # One that is made afresh each time can't be changed, and one with no parameters, such as a loss, is no model.
    lasting = [found for key, found in calls[0].outermost.items() if key in calls[1].outermost]
    models = [model for model, _ in lasting if next(model.parameters(), None) is not None]
    recording = any(p.requires_grad for model, recorded in lasting if recorded for p in model.parameters())
    ruled_out: dict[str, str] = {}
    if models and not trains:
        with _written(models) as changed, _in_training_mode() as kinds:
            step()
        if changed:
            ruled_out |= dict.fromkeys(WEIGHTS.keys() - {ACCELERATE}, WRITES_WEIGHTS)
        if kinds:
            change = f"it would take {units.listing(sorted(kinds), most=3)} out of training mode"
            ruled_out |= dict.fromkeys(WEIGHTS, f"{change}. If you want that, call model.eval() first")
        if recording and _keeps_gradients(step):
            way_out = "If you don't need them, add torch.no_grad() first"
            ruled_out |= dict.fromkeys((NO_GRAD, *WEIGHTS), f"{KEEPS_GRADIENTS}. {way_out}")
    return Subject(step, models, device, recording and not trains, ruled_out)
