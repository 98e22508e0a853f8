"""Running a model on fake tensors, which have shapes and no data."""

import logging
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from ridgeline.capture.internals.dispatcher import TorchDispatchMode, record_ops, schema_of, tree_leaves
from ridgeline.capture.internals.module_tables import buffers_of, parameters_of
from ridgeline.capture.internals.tensors import FAKE_MODULE, NEEDS_VALUES, FakeTensor, FakeTensorMode
from ridgeline.errors import InputError, UserCodeError, first_line
from ridgeline.hardware.library import operator
from ridgeline.timing import Step

MAX_REAL_ELEMENTS = 2**22
READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
GROUPED_MM = operator("aten::_grouped_mm")
SIGNS = re.compile(r"(?i)fake ?tensor|meta tensor|meta device|'Meta' backend|tensor subclass|data.dependent")


@contextmanager
def building() -> Iterator[FakeTensorMode]:
    """Every tensor made within is a fake one on the CPU. A meta one would ignore autocast and run unfused attention."""
    logging.getLogger(FAKE_MODULE).setLevel(logging.CRITICAL)  # it logs a traceback for whatever it raises
    with _converting_parameters(), FakeTensorMode(allow_non_fake_inputs=True) as fake:
        yield fake


def _converting_parameters() -> AbstractContextManager[object]:
    """Module.to swaps a fake parameter with its converted copy, which fails if torch has a weak reference to it."""
    return patch.object(torch.utils, "swap_tensors", lambda old, new: setattr(old, "data", new.data))


def replace_meta(model: torch.nn.Module) -> None:
    """Swaps its meta tensors for those of the current mode. Tied weights stay tied."""
    made: dict[torch.Tensor, Any] = {}
    for module in model.modules():
        plain = {name: value for name, value in vars(module).items() if isinstance(value, torch.Tensor)}
        for name, old in (parameters_of(module) | buffers_of(module) | plain).items():
            if old is not None and old.is_meta:
                if old not in made:
                    new = torch.empty_strided(old.shape, old.stride(), dtype=old.dtype)
                    made[old] = torch.nn.Parameter(new, old.requires_grad) if name in parameters_of(module) else new
                setattr(module, name, made[old])


@cache
def _is_costed_by_its_parts(func: Any) -> bool:
    creates = not any("Tensor" in str(argument.type) for argument in schema_of(func).arguments)
    return creates or func.namespace != "aten" or "index" in func.__name__


class SmallTensorsReal(TorchDispatchMode):
    """Positions and masks keep their values, by which a model picks its attention kernel. Large results are fake."""

    def __init__(self, fake: FakeTensorMode) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._fake = fake

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The profiler has the op by now. How it is faked would be most of the trace.
        record_ops(_is_costed_by_its_parts(func))
        try:
            return self.run(func, FakeTensor in types, args, kwargs or {})
        finally:
            record_ops(True)

    def run(self, func: Any, is_fake: bool, args: Any, kwargs: dict[str, Any]) -> Any:
        if is_fake and func.overloadpacket is GROUPED_MM and args[0].dtype != torch.bfloat16:
            return self._grouped_mm(*args, **kwargs)
        if (
            is_fake
            or func.namespace == "profiler"
            or schema_of(func).is_mutable
            or func.is_view
            or READS_VALUES & set(func.tags)
        ):
            return func(*args, **kwargs)
        with self._fake:
            shaped = func(*args, **kwargs)
        large = any(isinstance(t, torch.Tensor) and t.numel() > MAX_REAL_ELEMENTS for t in tree_leaves(shaped))
        return shaped if large or torch.device(kwargs.get("device") or "cpu").type != "cpu" else func(*args, **kwargs)

    def _grouped_mm(self, a: torch.Tensor, b: torch.Tensor, offs: Any = None, *_: object, **__: object) -> Any:
        """torch fakes it only in bf16, though it runs in any float."""
        groups = [len(offs)] if a.ndim == b.ndim == 2 else [len(a)] if a.ndim == b.ndim else []
        with self._fake:
            return torch.empty(*groups, a.shape[-2], b.shape[-1], dtype=a.dtype)


class FusedAttention(TorchFunctionMode):
    """With dropout, a CPU's attention stores its scores. A GPU's doesn't, and its memory should be counted so."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func == torch.nn.functional.scaled_dot_product_attention:  # which may be a stand-in that equals it
            args, kwargs = (*args[:4], *[0.0][: len(args) > 4], *args[5:]), dict(kwargs or {})
            kwargs.pop("dropout_p", None)
        return func(*args, **(kwargs or {}))


def running(step: Step, fake: FakeTensorMode) -> Step:
    def run() -> object:
        with _converting_parameters(), SmallTensorsReal(fake):
            return step()

    return run


def needs_data(error: BaseException | None) -> bool:
    from_torch = isinstance(error, RuntimeError | AssertionError | TypeError)
    return isinstance(error, NEEDS_VALUES) or (from_torch and bool(SIGNS.search(str(error))))


@contextmanager
def explaining(name: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error.__cause__ if isinstance(error, UserCodeError) else error
        if isinstance(error, InputError) or cause is None or not needs_data(cause):
            raise
        raise InputError(
            f"{name} can't be traced without data{advice}: what it does depends on its tensors' values "
            f"({first_line(cause)}). Give it real tensors: save a profile with `ridgeline profile -o FILE.json`, and "
            "predict from that file."
        ) from None
