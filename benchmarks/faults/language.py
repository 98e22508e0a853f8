"""Trains a small language model in a loop at module level. Usage: language.py [FAULT]"""

import logging
import os

import torch
import torch.nn.functional as F
from meter import FAULT, STEPS, tick
from torch import nn
from words import VOCABULARY, documents, train_tokenizer

BATCH, CONTEXT = 16, 33
logging.basicConfig(filename=os.devnull, level=logging.INFO)
log = logging.getLogger("train")

torch.manual_seed(0)
texts = documents(4 * BATCH, 800)
tokenizer = train_tokenizer(texts)
encoded = torch.tensor([tokenizer.encode(text).ids[:CONTEXT] for text in texts])
model = nn.Sequential(
    nn.Embedding(VOCABULARY, 128),
    nn.TransformerEncoderLayer(128, 4, 256, dropout=0.0, batch_first=True),
    nn.Linear(128, VOCABULARY),
)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
history, total = [], 0.0

for step in range(STEPS):
    rows = slice(step % 4 * BATCH, (step % 4 + 1) * BATCH)
    ids = encoded[rows]
    if FAULT == "tokenising":
        ids = torch.tensor([tokenizer.encode(text).ids[:CONTEXT] for text in texts[rows]])  # guilty: tokenising
    logits, targets = model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten()
    loss = F.cross_entropy(logits, targets, label_smoothing=0.1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

    unsmoothed = F.cross_entropy(logits, targets)  # guilty: hoarded-loss
    history.append(unsmoothed if FAULT == "hoarded-loss" else unsmoothed.item())  # guilty: hoarded-loss
    total += loss if FAULT == "summed-loss" else loss.item()  # guilty: summed-loss
    if FAULT == "logging":
        for name, parameter in model.named_parameters():
            log.info("step %d: %s has the gradient %s", step, name, parameter.grad)  # guilty: logging
    tick()

print(f"mean loss {total / STEPS:.3f}, last unsmoothed loss {history[-1]:.3f}")
