"""What the user asked for, and what a target turns into."""

from dataclasses import dataclass, field, replace
from typing import Any

from ridgeline.errors import InputError
from ridgeline.timing import Step

MODES = ("forward", "decode", "train")
DTYPES = {
    "fp32": ("float32", "f32", "float"),
    "bf16": ("bfloat16",),
    "fp16": ("float16", "f16", "half"),
    "fp64": ("float64", "f64", "double"),
}


@dataclass(frozen=True)
class Options:
    """None is 'not given', which a target fills in or leaves alone."""

    batch: int | None = None
    seq: int | None = None
    dtype: str | None = None
    device: str | None = None
    mode: str | None = None
    compile: bool = False
    trust_remote_code: bool = False
    weightless: bool = False  # on fake tensors

    def parsed(self) -> "Options":
        """With the dtype and the mode, as they were typed, checked and given their usual names."""
        dtype = None if self.dtype is None else parse_dtype(self.dtype)
        return replace(self, dtype=dtype, mode=None if self.mode is None else parse_mode(self.mode))


@dataclass
class Workload:
    name: str
    step: Step
    settings: dict[str, str | int]
    notes: list[str] = field(default_factory=list)
    model: Any = None  # where a Hugging Face target is weightless


def parse_dtype(text: str) -> str:
    wanted = text.strip().lower().removeprefix("torch.")
    for name, aliases in DTYPES.items():
        if wanted in (name, *aliases):
            return name
    raise InputError(
        f"Unsupported dtype {text!r}. Choose {', '.join(DTYPES)}. "
        "For a quantised model, build it in a script and profile that with file.py:function."
    )


def parse_mode(text: str) -> str:
    if (mode := text.strip().lower()) not in MODES:
        raise InputError(f"Unknown mode {text!r}. Choose {', '.join(MODES)}.")
    return mode
