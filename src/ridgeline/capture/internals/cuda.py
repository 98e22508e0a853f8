"""Names that only a build for CUDA has."""

import torch


def has_context(index: int) -> bool:
    return bool(torch._C._cuda_hasPrimaryContext(index))  # type: ignore[attr-defined]


def spin(cycles: int) -> None:
    """Keeps the current stream busy."""
    torch.cuda._sleep(cycles)
