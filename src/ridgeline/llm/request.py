"""What to measure."""

from pathlib import Path
from typing import NamedTuple


class Request(NamedTuple):
    model: str
    prompt: int
    tokens: int
    rounds: int
    device: str
    threads: list[int]  # empty where not given, as are the next two
    batches: list[int]
    quants: list[str]
    dtype: str | None = None
    text: Path | None = None
    trust_remote_code: bool = False

    @property
    def gpu(self) -> int | None:
        """Its number, or None on the CPU."""
        return None if self.device == "cpu" else int(self.device.partition(":")[2] or 0)
