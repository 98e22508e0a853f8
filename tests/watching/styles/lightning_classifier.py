"""Trains an image classifier with Lightning, and validates it after each epoch."""

import tempfile

import lightning as L
import torch
import torch.nn.functional as F
from digest import digest
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.ReLU(),
        )
        self.head = nn.Linear(32 * 16 * 16, 10)

    def forward(self, images):
        return self.head(self.features(images).flatten(1))

    def training_step(self, batch, index):
        images, labels = batch
        loss = F.cross_entropy(self(images), labels)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, index):
        images, labels = batch
        self.log("val_accuracy", (self(images).argmax(1) == labels).float().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)


def pictures(count):
    return TensorDataset(torch.randn(count, 3, 32, 32), torch.randint(10, (count,)))


if __name__ == "__main__":
    L.seed_everything(0)
    model = Classifier()
    with tempfile.TemporaryDirectory() as folder:
        trainer = L.Trainer(max_epochs=3, accelerator="cpu", default_root_dir=folder, log_every_n_steps=10)
        trainer.fit(model, DataLoader(pictures(640), 32, shuffle=True), DataLoader(pictures(256), 32))
    print("result", digest(model.state_dict().values()))
