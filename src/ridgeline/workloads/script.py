"""A function in the user's own file: `file.py:function`."""

import difflib
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from ridgeline.errors import InputError, UserCodeError, is_out_of_memory
from ridgeline.progress import stage
from ridgeline.timing import Step
from ridgeline.workloads import steps
from ridgeline.workloads.options import Options, Workload

FORWARDED = ("batch", "seq", "dtype", "device", "mode")


@contextmanager
def _users_code() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise UserCodeError from error


class _UsersStep:
    """Tells the user's exceptions from ours. It costs a try block, which is free until something raises."""

    def __init__(self, step: Step) -> None:
        self.__wrapped__ = step

    def __call__(self) -> object:
        try:
            return self.__wrapped__()
        except BaseException:
            with _users_code():
                raise


def build(path: Path, function: str, options: Options) -> Workload:
    """The function is the step itself, or sets one up: it may return a function, or (model, inputs)."""
    stage(f"Importing {path.name}")
    fn = _find(_import(path), path, function)
    given = {key: value for key, value in asdict(options).items() if key in FORWARDED and value is not None}
    keywords = _keywords(fn, function, given)
    with _users_code():
        made = fn(**keywords)
    unused = [key for key in given if key not in keywords]
    if isinstance(made, tuple) and len(made) == 2 and isinstance(made[0], nn.Module):
        with _users_code():
            step = _model_step(*made, options)
        unused = [key for key in unused if key != "mode" or options.mode == "decode"]
    elif isinstance(made, nn.Module):
        raise InputError(f"{function} returns a model without inputs. Return (model, inputs) or lambda: model(x).")
    else:
        step = steps.compiled(made if callable(made) else _bind(fn, keywords), options.compile)
    if unused := [key for key in unused if given[key] not in ("cpu", "forward")]:
        raise InputError(
            f"--{unused[0]} doesn't apply, because {function} has no parameter named {unused[0]!r}. "
            "Add one, or leave the option out."
        )
    return Workload(f"{path.name}:{function}", _UsersStep(step), given)


def _bind(fn: Callable[..., object], keywords: dict[str, Any]) -> Step:
    return (lambda: fn(**keywords)) if keywords else fn


def _model_step(model: nn.Module, inputs: Any, options: Options) -> Step:
    run = steps.compiled(model, options.compile)
    keywords = inputs if isinstance(inputs, Mapping) else {}
    args = () if keywords else inputs if isinstance(inputs, tuple | list) else (inputs,)
    make = steps.training if options.mode == "train" else steps.inference
    return make(model, lambda: run(*args, **keywords))


def _import(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    name = f"_ridgeline_{path.stem}" if path.stem in sys.modules else path.stem
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, loader, origin=str(path)))
    module.__file__ = str(path.resolve())
    # As `python file.py` would have it, but for __name__: its neighbours import, and it sees no arguments.
    sys.modules[name] = module
    sys.path.insert(0, str(path.resolve().parent))
    sys.argv = [str(path)]
    with _users_code():
        loader.exec_module(module)
    return module


def _find(module: ModuleType, path: Path, function: str) -> Callable[..., Any]:
    fn = getattr(module, function, None)
    if callable(fn):
        return fn  # type: ignore[no-any-return]
    if fn is not None:
        raise InputError(f"{function} in {path} is a {type(fn).__name__}, not a function.")
    names = [n for n, v in vars(module).items() if inspect.isfunction(v) and v.__module__ == module.__name__]
    close = difflib.get_close_matches(function, names, n=1)
    way_out = f"Did you mean {close[0]}?" if close else f"It defines: {', '.join(names[:12]) or 'no functions'}."
    problem = f"{path} has no function named {function!r}." if function else f"Name a function: {path}:function."
    raise InputError(f"{problem} {way_out}")


def _keywords(fn: Callable[..., Any], function: str, given: dict[str, Any]) -> dict[str, Any]:
    signature = inspect.signature(fn.forward if isinstance(fn, nn.Module) else fn)
    keywords = {key: value for key, value in given.items() if key in signature.parameters}
    if "dtype" in keywords:
        keywords["dtype"] = steps.torch_dtype(keywords["dtype"])
    try:
        signature.bind(**keywords)
    except TypeError as error:
        raise InputError(
            f"Can't call {function}: {error}. Give its parameters defaults, or name a function that takes none."
        ) from None
    return keywords
