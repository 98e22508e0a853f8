"""Trains a small convolutional classifier. Usage: images.py [FAULT]"""

import gc
import tempfile
import time

import numpy as np
import torch
import torch.nn.functional as F
from meter import FAULT, STEPS, tick
from scipy import ndimage
from torch import nn
from torch.utils.data import DataLoader, Dataset, default_collate

BATCH = 32


class Pictures(Dataset):
    def __init__(self):
        self.pixels = np.random.default_rng(0).random((256, 3, 32, 32), dtype=np.float32)

    def __len__(self):
        return BATCH * STEPS

    def __getitem__(self, index):
        image = self.pixels[index % 256]
        if FAULT == "slow-dataset":
            image = ndimage.rotate(image, index % 30, axes=(1, 2), reshape=False)  # guilty: slow-dataset
        if FAULT == "slow-workers":
            time.sleep(0.003)  # guilty: slow-workers (it stands for a read from remote storage)
        return torch.from_numpy(image), index % 10


def collate(examples):
    if FAULT != "slow-collate":
        return default_collate(examples)
    images = torch.tensor([image.tolist() for image, _ in examples])  # guilty: slow-collate
    return images, torch.tensor([label for _, label in examples])


def main():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 16 * 16, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    loader = DataLoader(Pictures(), BATCH, collate_fn=collate, num_workers=2 if FAULT == "slow-workers" else 0)
    folder = tempfile.TemporaryDirectory()

    for step, (images, labels) in enumerate(loader):
        loss = F.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if FAULT == "checkpoints" or step == STEPS - 1:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state, f"{folder.name}/last.pt")  # guilty: checkpoints
        if FAULT == "collecting":
            gc.collect()  # guilty: collecting
        tick()
    folder.cleanup()


if __name__ == "__main__":
    main()
