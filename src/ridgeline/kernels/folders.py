"""An op's folder, and what its ladder computes. Free of torch, so that a mistyped command fails at once."""

import inspect
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

Shape = tuple[int, ...]
RUNG_NAME = re.compile(r'Rung "(.+?)"')


def module(name: str) -> ModuleType:
    """From a name such as "softmax.kernel"."""
    return import_module(f"ridgeline.kernels.ops.{name}")


def path(source: str) -> Path:
    """From a name such as "softmax/online.c"."""
    folder, _, name = source.partition("/")
    return Path(*module(folder).__path__, name)


class Lesson(NamedTuple):
    """A rung in a file of its own. The parameters of C and CUDA are filled by name: arrays, axes and C's `threads`."""

    name: str
    idea: str
    source: str


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Each callable takes the axes' sizes. The parameters of `arrays` name the axes."""

    name: str = ""  # discovery sets it, from its variable's: ADD_RELU is add-relu
    folder: str = ""  # and this
    aliases: tuple[str, ...] = ()
    formula: str
    scalar_axes: tuple[str, ...] = ()  # the last ones, if no array's shape gives them, as with a window's side
    arrays: Callable[..., dict[str, Shape]]  # the inputs in order, then the output
    too_small: str = "That shape leaves the output empty. Use a larger one."  # it may name an axis in braces
    normal: tuple[float, float] = (0.0, 1.0)  # the inputs' mean and deviation
    depth: Callable[..., int] = lambda *shape: 1  # the terms in one output's sum
    min_tolerance: float = 1e-4
    typical_output: Callable[..., float] = lambda *shape: 1.0  # its size, where there are too few to tell
    products: Callable[..., int] | None = None  # its multiply-adds, if they far outnumber its elements
    starter: str  # the body of a user's first kernel in Python
    notes: tuple[str, ...] = ()

    default: Shape
    gpu_only: bool = False
    rungs: Mapping[str, str] = field(default_factory=dict)  # each C file below the top rung, and its idea
    shortcuts: Callable[..., Mapping[str, float]] = lambda *shape: {}  # rungs that need only this share of the products
    working_floats: Callable[..., int] = lambda *shape: 0  # that the contenders need, beyond copies of the arrays
    benchdnn: Callable[..., list[str]] | None = None  # its arguments. With them, oneDNN is asked what it picks too

    gpu_rungs: Mapping[str, str] = field(default_factory=dict)  # .cu files, then any .py with a Triton kernel
    gpu_given: Mapping[str, int] = field(default_factory=dict)  # more arguments for them
    gpu_shape: Shape = ()  # far larger than L2
    gpu_working_floats: Callable[..., int] = lambda *shape: 0
    emulator_shape: Shape = ()  # with ragged edges
    longest_loop: Callable[..., int] | None = None  # the terms that one thread of the plainest takes, if not `depth`

    @property
    def axes(self) -> list[str]:
        return list(inspect.signature(self.arrays).parameters)

    @property
    def symbol(self) -> str:
        return self.name.replace("-", "_")

    @property
    def has_triton(self) -> bool:
        return any(file.endswith(".py") for file in self.gpu_rungs)

    def lessons(self, *, on_gpu: bool = False) -> list[Lesson]:
        """A file gives its own name at its start, as in: Rung "naive"."""
        ideas = {f"{self.folder}/{file}": idea for file, idea in (self.gpu_rungs if on_gpu else self.rungs).items()}
        return [Lesson(RUNG_NAME.findall(path(each).read_text())[0], idea, each) for each, idea in ideas.items()]

    def inputs(self, shape: Shape) -> list[Shape]:
        return list(self.arrays(*shape).values())[:-1]

    def output(self, shape: Shape) -> Shape:
        return list(self.arrays(*shape).values())[-1]

    def output_first(self) -> list[str]:
        """The arrays' names, in the order in which a rung takes them."""
        *inputs, output = self.arrays(*self.default)
        return [output, *inputs]

    def scalars(self, shape: Shape) -> Shape:
        """What a function on tensors needs besides them."""
        return shape[len(shape) - len(self.scalar_axes) :]

    def named(self, shape: Shape, arrays: Sequence[Any]) -> dict[str, Any]:
        """The inputs, the output and the sizes, by the names that a rung's parameters have."""
        return dict(zip([*self.arrays(*shape), *self.axes], [*arrays, *shape], strict=True))

    def elements(self, shape: Shape) -> int:
        return sum(map(math.prod, self.arrays(*shape).values()))

    def steps(self, shape: Shape) -> int:
        """How often the innermost of its plain loops runs."""
        return self.products(*shape) if self.products else self.elements(shape)

    def tolerance(self, shape: Shape) -> float:
        """Rounding errors in a float32 sum grow as the root of its length. This allows for the plainest loop."""
        return max(self.min_tolerance, 1e-6 * math.sqrt(self.depth(*shape)))
