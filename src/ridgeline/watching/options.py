"""What `ridgeline run` was asked for."""

from dataclasses import dataclass

GUESSES = ("optimizer", "backward", "module", "script")  # that --step can name in place of a function or a line


@dataclass(frozen=True)
class Options:
    target: str
    is_module: bool
    arguments: list[str]
    step: str | None = None
    skip: int = 0
    steps: int | None = None
    stop: bool = False

    @property
    def names_code(self) -> bool:
        return self.step is not None and self.step not in GUESSES
