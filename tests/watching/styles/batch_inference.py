"""Embeds a collection of documents, a batch at a time."""

import torch
import torch.nn.functional as F
from digest import digest
from torch import nn
from torch.utils.data import DataLoader


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(1000, 128)
        self.layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True), 2)

    def forward(self, ids):
        return self.layers(self.embedding(ids)).mean(1)


@torch.inference_mode()
def embed(model, documents):
    vectors = []
    for batch in DataLoader(documents, batch_size=16):
        vectors.append(F.normalize(model(batch), dim=1))
    return torch.cat(vectors)


if __name__ == "__main__":
    torch.manual_seed(0)
    vectors = embed(Encoder().eval(), torch.randint(1000, (1000, 48)))  # the last batch is short
    print("result", digest([vectors]))
