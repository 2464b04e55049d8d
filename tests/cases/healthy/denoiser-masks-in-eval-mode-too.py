"""A denoising autoencoder masks its input in both modes, since its task is to fill the gaps."""

import torch
import torch.nn.functional as F
from torch import nn


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 24), nn.ReLU(), nn.Linear(24, 6))

    def forward(self, x):
        return self.body(x * torch.empty_like(x).bernoulli_(0.8) / 2.0)


torch.manual_seed(0)
net = Denoiser()
opt = torch.optim.Adam(net.parameters(), lr=0.01)
held_out = torch.randn(32, 6)
for epoch in range(3):
    net.train()
    for batch in range(12):
        x = torch.randn(16, 6)
        loss = F.mse_loss(net(x), x)
        opt.zero_grad()
        loss.backward()
        opt.step()
    net.eval()
    with torch.no_grad():
        score = F.mse_loss(net(held_out), held_out).item()
print(f"final {score:.6f}")
