"""Trains a binary classifier on a table. Usage: tabular.py [FAULT]"""

import numpy as np
import torch
import torch.nn.functional as F
from meter import FAULT, STEPS, tick
from torch import nn

BATCH = 256


def loss_of(logits, labels):
    if FAULT != "sample-loop":
        return F.binary_cross_entropy_with_logits(logits, labels)
    total = 0
    for i in range(len(logits)):  # guilty: sample-loop
        total = total + F.binary_cross_entropy_with_logits(logits[i], labels[i])  # guilty: sample-loop
    return total / len(logits)


def area_under_curve(scores, labels):
    positives = [score for score, label in zip(scores, labels, strict=True) if label]
    negatives = [score for score, label in zip(scores, labels, strict=True) if not label]
    wins = sum(p > n for p in positives for n in negatives)  # guilty: python-metric
    return wins / (len(positives) * len(negatives))


def weight_rank(layer):
    values = np.linalg.svd(layer.weight.detach().numpy(), compute_uv=False)  # guilty: numpy-metric
    return int((values > 0.01 * values[0]).sum())


def main():
    torch.manual_seed(0)
    features, labels = torch.randn(STEPS, BATCH, 128), torch.randint(2, (STEPS, BATCH)).float()
    model = nn.Sequential(nn.Linear(128, 384), nn.ReLU(), nn.Linear(384, 384), nn.ReLU(), nn.Linear(384, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    scores, truths, metrics = [], [], []

    for x, y in zip(features, labels, strict=True):
        logits = model(x).squeeze(1)
        loss = loss_of(logits, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if FAULT == "python-metric":
            scores, truths = (scores + logits.tolist())[-4 * BATCH :], (truths + y.tolist())[-4 * BATCH :]
            metrics.append(area_under_curve(scores, truths))
        if FAULT == "numpy-metric":
            metrics.append(weight_rank(model[2]))
        tick()
    print(f"loss {loss.item():.3f}", metrics[-1:])


if __name__ == "__main__":
    main()
