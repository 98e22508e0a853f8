"""Trains a GAN, with an optimizer for each of its two networks."""

import torch
from digest import digest
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 784), nn.Tanh())
critic = nn.Sequential(nn.Linear(784, 256), nn.LeakyReLU(0.2), nn.Linear(256, 1))
generator_optimizer = torch.optim.Adam(generator.parameters(), lr=2e-4, betas=(0.5, 0.999))
critic_optimizer = torch.optim.Adam(critic.parameters(), lr=2e-4, betas=(0.5, 0.999))
criterion = nn.BCEWithLogitsLoss()
loader = DataLoader(torch.rand(2560, 784) * 2 - 1, batch_size=128, shuffle=True)
ones, zeros = torch.ones(128, 1), torch.zeros(128, 1)

for epoch in range(4):
    for real in loader:
        fake = generator(torch.randn(128, 64))

        critic_optimizer.zero_grad()
        real_loss = criterion(critic(real), ones)
        real_loss.backward()
        fake_loss = criterion(critic(fake.detach()), zeros)
        fake_loss.backward()
        critic_optimizer.step()

        generator_optimizer.zero_grad()
        generator_loss = criterion(critic(fake), ones)
        generator_loss.backward()
        generator_optimizer.step()
    print(f"epoch {epoch}: critic {real_loss.item() + fake_loss.item():.6f}, generator {generator_loss.item():.6f}")

print("result", digest([*generator.parameters(), *critic.parameters()]))
