"""A library's metric runs under `no_grad`, so as a term of the loss it trains nothing.

Repair: Compute the term with a graph.

severity = "warning"
remedy = "none"
advises = ["differentiable"]
"""

import torch
import torch.nn.functional as F
from torch import nn

from kit import lib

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
    update(opt, F.mse_loss(out := b(a(x)) + s, y) - lib.similarity(out, y))  #: broken blame
    #+ update(opt, F.mse_loss(out := b(a(x)) + s, y) - (out * y).mean())

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")


#== kit/lib.py
import torch


@torch.no_grad()  #: shows
def similarity(x, y):
    return (x * y).mean()


#== pyproject.toml
[tool.gradblame]
libraries = ["kit/*"]
