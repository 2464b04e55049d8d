"""The number that is added to the loss follows the step, and not the values that leave the graph beside it.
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
    out = b(a(x)) + s
    error, sigma = F.mse_loss(out, y), 1 + step / 7
    aside = error.item()
    #| aside = torch.as_tensor(torch.cdist(out, y).detach().numpy().argmin(1))
    update(opt, error / sigma**2 + math.log(sigma))

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
