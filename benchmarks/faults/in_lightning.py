"""Trains an autoencoder of sounds with Lightning. Usage: in_lightning.py [FAULT]"""

import lightning as L
import numpy as np
import torch
import torch.nn.functional as F
from meter import FAULT, STEPS, tick
from scipy import signal
from torch import nn
from torch.utils.data import DataLoader, Dataset

BATCH = 128


class Clips(Dataset):
    def __init__(self):
        self.waves = np.random.default_rng(0).standard_normal((256, 2048), dtype=np.float32)

    def __len__(self):
        return BATCH * STEPS

    def __getitem__(self, index):
        wave = self.waves[index % 256]
        if FAULT == "resampling-dataset":
            wave = signal.resample_poly(wave, 3, 2)[:2048]  # guilty: resampling-dataset
        return torch.from_numpy(wave)


class Autoencoder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2048, 256), nn.ReLU(), nn.Linear(256, 2048))
        self.outputs = []

    def training_step(self, waves, index):
        rebuilt = self.net(waves)  # guilty: hoarded-outputs
        loss = F.mse_loss(rebuilt, waves)
        if FAULT == "hoarded-outputs":
            self.outputs.append(rebuilt)  # guilty: hoarded-outputs
        self.log("loss", loss)
        tick()
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


if __name__ == "__main__":
    L.seed_everything(0)
    trainer = L.Trainer(max_epochs=1, accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.fit(Autoencoder(), DataLoader(Clips(), BATCH))
