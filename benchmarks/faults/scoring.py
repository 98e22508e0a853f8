"""Scores documents with a trained model. Usage: scoring.py [FAULT]"""

import contextlib

import torch
from meter import FAULT, STEPS, tick
from torch import nn

torch.manual_seed(0)
blocks = [layer for _ in range(8) for layer in (nn.Linear(64, 64), nn.GELU())]
model = nn.Sequential(*blocks, nn.Linear(64, 2)).eval()
batches = torch.randn(4, 64, 128, 64)


def predict(batch):
    with contextlib.nullcontext() if FAULT == "no-grad" else torch.no_grad():
        logits = model(batch)  # guilty: no-grad
    return logits.mean(1).argmax(1)


predictions = []
for step in range(STEPS):
    predictions += predict(batches[step % 4]).tolist()
    tick()
print(sum(predictions), "of", len(predictions), "are positive")
