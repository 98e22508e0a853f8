"""Traces a script that was written for a GPU on a machine that has none."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode


def _cpu(device: object) -> object:
    return "cpu" if isinstance(device, str | torch.device) and str(device).startswith(("cuda", "mps")) else device


class _Staying(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return args[0]
        kwargs = {key: _cpu(value) if key == "device" else value for key, value in (kwargs or {}).items()}
        return func(*(map(_cpu, args) if func is torch.Tensor.to else args), **kwargs)


@contextmanager
def on_the_cpu() -> Iterator[None]:
    """Tensors stay on the CPU, a GPU's autocast applies to them there, and there is nothing to wait for."""
    set_up: Any = torch.autocast.__init__

    def autocast(self: torch.autocast, device_type: str, dtype: Any = None, *rest: object, **more: object) -> None:
        usual = torch.get_autocast_dtype(device_type.partition(":")[0])
        set_up(self, _cpu(device_type), dtype or usual, *rest, **more)

    with (
        _Staying(),
        patch.object(torch.autocast, "__init__", autocast),
        patch.object(torch.cuda, "synchronize", lambda device=None: None),
    ):
        yield
