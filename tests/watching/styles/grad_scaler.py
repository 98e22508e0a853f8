"""Trains in float16 with a GradScaler. Its first steps overflow, and are skipped while the scale comes down."""

import torch
import torch.nn.functional as F
from digest import digest
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)
inputs, labels = torch.randn(20, 64, 64), torch.randint(10, (20, 64))

for epoch in range(4):
    for x, y in zip(inputs, labels, strict=True):
        with torch.autocast("cpu", dtype=torch.float16):
            loss = F.cross_entropy(model(x), y)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    print(f"epoch {epoch}: loss {loss.item():.6f}, scale {scaler.get_scale():.0f}")

print("result", digest(model.parameters()))
