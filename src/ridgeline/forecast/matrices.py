"""A decoder's linear layers by name, as checkpoints and adapters see them. A `Decoder` joins some into one."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ridgeline.forecast.decoder import Decoder

LISTED_EXPERT = re.compile(r"\bexperts\.\w*\d+\.")


class Matrix(NamedTuple):
    name: str
    rows: int
    columns: int
    stacked: int  # experts
    is_expert: bool

    @property
    def parameters(self) -> int:
        return self.stacked * self.rows * self.columns


def of(model: Any, described: Decoder) -> Iterator[Matrix]:
    """All but tables, the head, routers, convolutions, and the parts that text never runs."""
    import torch

    unused = "|".join(re.escape(name).replace(r"\*", r"\d+") + r"\." for name, _ in described.unused)
    for path, module in model.named_modules():
        if isinstance(module, torch.nn.Embedding | torch.nn.Conv1d) or module is model.get_output_embeddings():
            continue
        for name, weight in module.named_parameters(path, recurse=False):
            is_matrix = weight.ndim in (2, 3) and "bias" not in name and not name.endswith("A_log")
            is_router = (
                weight.ndim == 2 and min(weight.shape) in (1, described.experts) and described.hidden in weight.shape
            )
            if is_matrix and not is_router and not (unused and re.match(unused, name)):
                stacked = weight.shape[0] if weight.ndim == 3 else 1
                is_expert = described.experts > 1 and (stacked == described.experts or bool(LISTED_EXPERT.search(name)))
                yield Matrix(name, weight.shape[-2], weight.shape[-1], stacked, is_expert)
