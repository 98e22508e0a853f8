"""A model that takes every kind of step, at sizes that leave ragged edges in tiles of any width."""

import torch
from torch import nn
from torch.nn import functional as F


class EveryStep(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(3, 16, 5, 2, 2), nn.BatchNorm2d(16)
        self.wide, self.last = nn.Conv2d(16, 80, 3, padding=1), nn.Conv2d(80, 21, 3, padding=(1, 0))
        self.depthwise, self.grouped = nn.Conv2d(80, 80, 3, 1, 1, groups=80), nn.Conv2d(80, 6, 2, 2, groups=2)
        self.table, self.up = nn.Embedding(11, 72), nn.Linear(72, 131)
        self.down, self.experts = nn.Parameter(torch.randn(131, 72) / 11), nn.Parameter(torch.randn(3, 72, 8) / 8)

    def forward(self, image, ids):
        x = self.wide(F.relu(self.norm(self.stem(image))))
        x = F.relu6(self.depthwise(x) + x)
        pooled = [F.max_pool2d(self.last(x), 3, 2, 1).mean((2, 3)), self.grouped(x).amax((2, 3))]
        h = F.rms_norm(self.table(ids), (72,))
        h = F.layer_norm(F.gelu(self.up(h)) @ self.down + h, (72,))
        q = h.unflatten(-1, (2, 36)).transpose(1, 2)
        mask = None if (ids > 0).all() else (ids > 0)[:, None, None]
        mixed = F.scaled_dot_product_attention(q, q[:, :1], q[:, 1:], mask, enable_gqa=True)
        scores = (q @ mixed.mT).softmax(-1)
        places = torch.zeros_like(ids[0])
        places[ids[0].argsort(stable=True)] = torch.arange(ids.shape[1])
        return (
            *pooled,
            scores,
            scores.cumsum(-1).tanh().sum(-1),
            h[:, places],
            torch.einsum("btc,ecd->bted", h, self.experts),
        )


def calls(dtype):
    for batch, side, length in (2, 19, 37), (1, 13, 3):
        ids = torch.arange(batch * length).view(batch, length) * 7 % 11
        yield torch.randn(batch, 3, side, side + 2).to(dtype), ids
