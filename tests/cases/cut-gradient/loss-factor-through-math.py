"""The factor goes through a function of `math`, so only the added term trains its weight.

Repair: Use `torch.exp`.

severity = "warning"
"""

import math
from math import exp as grow

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
for step in range(4):
    factor = math.exp(-s)  #: broken blame
    #| factor = grow(-s)
    #| factor = 1 / (2 * grow(s) ** 2)
    #+ factor = torch.exp(-s)
    #| factor = torch.exp(-s)
    #| factor = 1 / (2 * torch.exp(s) ** 2)
    update(opt, F.mse_loss(b(a(x)), y) * factor + s)

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
