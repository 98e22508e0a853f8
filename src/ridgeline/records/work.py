"""What an op must do, whatever runs it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Work:
    """Arithmetic and compulsory memory traffic.

    A multiply-add is 2 FLOPs. `matmul_flops` is the part of `flops` that is in contractions.
    `uncosted` names the ops that had no rule, and that the figures therefore leave out.
    """

    flops: int = 0
    matmul_flops: int = 0
    bytes: int = 0
    uncosted: tuple[str, ...] = ()

    def __add__(self, other: Work) -> Work:
        if not isinstance(other, Work):
            return NotImplemented
        return Work(
            self.flops + other.flops,
            self.matmul_flops + other.matmul_flops,
            self.bytes + other.bytes,
            tuple(dict.fromkeys(self.uncosted + other.uncosted)),
        )

    def __radd__(self, other: int) -> Work:
        """Lets `sum` start from its default of 0."""
        return self if other == 0 else NotImplemented
