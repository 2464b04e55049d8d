"""The coupling layer writes the transformed half back into the tensor whose slices the conditioner and the
multiplication have saved.

Repair: Build the output with torch.cat.

error = "modified by an inplace operation"
names = ["z", "moved", "kept"]
"""

import math

import torch
import torch.nn as nn


class Coupling(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.half_dim = dim // 2
        self.conditioner = nn.Sequential(nn.Linear(self.half_dim, 16), nn.Tanh(), nn.Linear(16, dim))

    def forward(self, x):
        z = x.flip(1)
        kept, moved = z[:, :self.half_dim], z[:, self.half_dim:]
        log_scale, shift = self.conditioner(kept).chunk(2, dim=1)
        log_scale = torch.tanh(log_scale)
        z[:, self.half_dim:] = moved * log_scale.exp() + shift  #: broken blame
        #+ z = torch.cat([kept, moved * log_scale.exp() + shift], dim=1)
        return z, log_scale.sum(1)


class Flow(nn.Module):
    def __init__(self, dim, depth):
        super().__init__()
        self.layers = nn.ModuleList(Coupling(dim) for _ in range(depth))

    def log_prob(self, x):
        log_det = torch.zeros(len(x))
        for layer in self.layers:
            x, change = layer(x)
            log_det += change
        return log_det - 0.5 * (x**2 + math.log(2 * math.pi)).sum(1)


torch.manual_seed(18)
flow = Flow(4, depth=3)
optimizer = torch.optim.Adam(flow.parameters(), lr=5e-3)
for step in range(10):
    batch = torch.randn(32, 4)
    batch[:, 2:] = 0.5 * batch[:, 2:] + batch[:, :2] ** 2 - 1
    nll = -flow.log_prob(batch).mean()
    optimizer.zero_grad()
    nll.backward()
    optimizer.step()
print(f"final {nll.item():.6f}")
