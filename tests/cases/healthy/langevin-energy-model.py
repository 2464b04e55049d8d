"""The negative samples are refined with input gradients on frozen weights and detached on purpose.
"""

from collections import deque

import torch
from torch import nn

torch.manual_seed(0)


def mlp(n_in, n_out, width=16):
    return nn.Sequential(nn.Linear(n_in, width), nn.Tanh(), nn.Linear(width, n_out))


energy = mlp(2, 1)
opt, pool = torch.optim.Adam(energy.parameters()), deque(torch.randn(16, 2), maxlen=32)


def sample():
    energy.requires_grad_(False)
    x = torch.stack(list(pool)[-8:]).requires_grad_()
    for _ in range(4):
        x.data.add_(0.01 * torch.randn_like(x))
        energy(x).sum().backward()
        x.data.add_(-0.5 * x.grad.data.clamp_(-0.03, 0.03))
        x.grad.detach_()
        x.grad.zero_()
    energy.requires_grad_(True)
    pool.extend(x.detach())
    return x.detach()


for real in torch.randn(15, 8, 2):
    fake = sample()
    loss = energy(real).mean() - energy(fake).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
