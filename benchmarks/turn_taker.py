"""A training loop for run_overhead.py. For each number on stdin, it takes that many steps and says how long they took.

Usage: turn_taker.py (mlp | transformer)
"""

import sys
import time

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
if sys.argv[1] == "mlp":
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 16))
    x, y = torch.randn(2, 8, 16)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
else:
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
    model = nn.TransformerEncoder(layer, 2)
    x, y = torch.randn(2, 4, 64, 128)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

for line in sys.stdin:
    start = time.perf_counter()
    for _ in range(int(line)):
        loss = F.mse_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(time.perf_counter() - start, flush=True)
