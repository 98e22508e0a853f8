"""The reference and the peers."""

import torch

from ridgeline.kernels.contenders import Contenders

REDUCTION = Contenders(
    reference=lambda x: x.sum(0, keepdim=True), torch=lambda out, x: torch.sum(x, 0, keepdim=True, out=out)
)
