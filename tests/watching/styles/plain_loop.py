"""Trains a language model in a loop at module level, with accumulation, evaluation and checkpoints."""

import argparse
import math
import tempfile

import numpy as np
import torch
from digest import digest
from gpt import GPT

parser = argparse.ArgumentParser()
parser.add_argument("--iters", type=int, default=50)
parser.add_argument("--eval-every", type=int, default=10)
args = parser.parse_args()
batch_size, context, accumulate = 4, 64, 3

torch.manual_seed(1)
corpus = np.random.default_rng(0).integers(0, 256, 100_000, dtype=np.uint16)
splits = {"train": corpus[:90_000], "val": corpus[90_000:]}
out_dir = tempfile.TemporaryDirectory()


def get_batch(split):
    data = splits[split]
    starts = torch.randint(len(data) - context - 1, (batch_size,)).tolist()
    window = torch.from_numpy(np.stack([data[at : at + context + 1] for at in starts]).astype(np.int64))
    return window[:, :-1].contiguous(), window[:, 1:].contiguous()


@torch.no_grad()
def validation_loss():
    model.eval()
    losses = [model(*get_batch("val"))[1].item() for _ in range(10)]
    model.train()
    return sum(losses) / len(losses)


model = GPT()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.1)

step = 0
x, y = get_batch("train")
while True:
    for group in optimizer.param_groups:
        group["lr"] = 5e-4 * (1 + math.cos(math.pi * step / args.iters))

    if step % args.eval_every == 0:
        print(f"step {step}: validation loss {validation_loss():.6f}")
        if step:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state, f"{out_dir.name}/checkpoint.pt")

    for _ in range(accumulate):
        logits, loss = model(x, y)
        loss = loss / accumulate
        x, y = get_batch("train")
        loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad(set_to_none=True)

    if step % 5 == 0:
        print(f"step {step}: loss {loss.item() * accumulate:.6f}")
    step += 1
    if step == args.iters:
        break

print("result", digest(model.parameters()))
