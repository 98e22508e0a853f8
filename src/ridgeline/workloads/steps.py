"""One step of a model in each mode, whatever kind of model it is."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ridgeline.errors import InputError
from ridgeline.timing import Step
from ridgeline.workloads.options import DTYPES

LEARNING_RATE = 1e-6  # small, so that repeating one batch doesn't drive gradients to slow denormals


def torch_dtype(name: str | None) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, DTYPES[name or "fp32"][0])
    return dtype


def compiled(fn: Any, wanted: bool) -> Any:
    """Asks Inductor to give its CPU kernels profiler events, so that each gets a row."""
    return torch.compile(fn, options={"cpp.enable_kernel_profile": True}) if wanted else fn


def inference(model: nn.Module, call: Step) -> Step:
    model.eval()

    def step() -> object:
        with torch.no_grad():
            return call()

    return step


def training(model: nn.Module, call: Callable[[], Any]) -> Step:
    """Forward, loss, backward and a fused AdamW update."""
    model.train()
    parameters = [p for p in model.parameters() if p.requires_grad]
    if not parameters:
        raise InputError("The model has no trainable parameters, so --mode train has nothing to do.")
    # In fp16 the default epsilon rounds to zero, and the first update would turn the weights to NaN.
    epsilon = 1e-4 if parameters[0].dtype == torch.float16 else 1e-8
    optimizer = torch.optim.AdamW(parameters, lr=LEARNING_RATE, eps=epsilon, fused=True)

    def step() -> None:
        _loss(call()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _loss(output: Any) -> torch.Tensor:
    """Cross-entropy against arbitrary labels where there are logits, else the output's mean square."""
    if isinstance(output, Mapping) and output.get("logits") is not None:
        logits = output["logits"].flatten(0, -2)
        labels = torch.arange(len(logits), device=logits.device) % logits.shape[-1]
        return nn.functional.cross_entropy(logits.float(), labels)
    while not isinstance(output, torch.Tensor):
        values = output.values() if isinstance(output, Mapping) else output if isinstance(output, tuple | list) else ()
        if (output := next((value for value in values if value is not None), None)) is None:
            raise InputError("The model returns no tensor, so --mode train can't make a loss from it.")
    return output.float().square().mean()
