"""The second optimizer is idle for 70 steps, until its phase begins.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def train(opt, loss, steps=30):
    for _ in range(steps):
        opt.zero_grad()
        loss().backward()
        opt.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
first, second = Adam(b.parameters()), Adam(a.parameters())
train(first, lambda: F.mse_loss(b(a(x)), y), 70)
train(second, lambda: F.mse_loss(b(a(x)), y), 3)
print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
