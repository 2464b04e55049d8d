"""A flat prior adds a term with no gradient, as it should.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import Uniform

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
for step in range(8):
    value = b(a(x)).tanh() + s
    update(opt, F.mse_loss(value, y) - Uniform(-9, 9).log_prob(value).sum())
    #| update(opt, F.mse_loss(value, y) - torch.where(value.abs() < 9, 0.0, -math.inf).sum())

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
