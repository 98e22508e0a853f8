"""Data-parallel training on gloo, for torchrun."""

import argparse
import hashlib
import os
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--wrap", default="ddp", choices=["ddp", "fsdp1", "fsdp2", "manual", "tensor"])
parser.add_argument("--steps", type=int, default=50)
parser.add_argument("--slow-rank", type=int)
parser.add_argument("--norm", action="store_true")
args = parser.parse_args()

dist.init_process_group("gloo")
rank = dist.get_rank()


class Noise(Dataset):
    def __len__(self):
        return 8 * args.steps

    def __getitem__(self, index):
        if rank == args.slow_rank:
            time.sleep(0.01)  # planted
        return torch.full((128,), (index + rank) % 7 / 7)


torch.manual_seed(0)
middle = nn.BatchNorm1d(256) if args.norm else nn.ReLU()
model = nn.Sequential(nn.Linear(128, 256, bias=False), middle, nn.Linear(256, 64, bias=False))
if args.wrap == "ddp":
    model = nn.parallel.DistributedDataParallel(model)
elif args.wrap == "fsdp1":
    from torch.distributed.fsdp import FullyShardedDataParallel

    model = FullyShardedDataParallel(model, device_id=torch.device("cpu"))
elif args.wrap == "fsdp2":
    from torch.distributed.fsdp import fully_shard

    fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,)))
elif args.wrap == "tensor":
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    parallelize_module(model, dist.init_device_mesh("cpu", (2,)), {"0": ColwiseParallel(), "2": RowwiseParallel()})
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

losses = hashlib.sha256()
for batch in DataLoader(Noise(), batch_size=8):
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    loss.backward()
    if args.wrap == "manual":
        works = [dist.all_reduce(each.grad, async_op=True) for each in model.parameters()]
        for work in works:
            work.wait()
        dist.barrier()
    optimizer.step()
    losses.update(loss.item().hex().encode())

os.write(1, f"rank {rank} result {losses.hexdigest()}\n".encode())
dist.destroy_process_group()
time.sleep(0.3)  # gloo's threads abort the process if Python ends while they wait for the GIL to free their tensors
