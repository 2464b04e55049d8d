"""A weight is read as a number for the log. The factor of the loss follows the step, and not that weight.
"""

import math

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
for step in range(6):
    shown = float(s)
    update(opt, F.mse_loss(b(a(x)), y) * math.exp(-step / 7) + s.square() + s)

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
