"""Trains a regression model under torch.compile."""

import torch
import torch.nn.functional as F
from digest import digest
from torch import nn


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(128, 512)
        self.second = nn.Linear(512, 512)
        self.last = nn.Linear(512, 8)

    def forward(self, x):
        x = F.gelu(self.first(x))
        x = x + F.gelu(self.second(x))
        return self.last(x)


torch.manual_seed(0)
inputs, targets = torch.randn(20, 256, 128), torch.randn(20, 256, 8)
model = torch.compile(Regressor())
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

for epoch in range(5):
    for x, y in zip(inputs, targets, strict=True):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.6f}")

print("result", digest(model.parameters()))
