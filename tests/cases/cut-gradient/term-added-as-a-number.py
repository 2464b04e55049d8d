"""A term leaves the graph through `item()`, passes through containers, and is added to the loss.

Repair: Keep it a tensor.

severity = "warning"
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


def through(*values):
    return {"kept": list(values)}["kept"][0]


for step in range(4):
    out = b(a(x))
    number = through((out.abs().mean() * s.exp()).item())  #: broken blame
    update(opt, F.mse_loss(out, y) + s + number)  #: broken
    #| update(opt, F.mse_loss(out, y) + s + 0.25 * number)
    #| update(opt, F.mse_loss(out, y) + s + number / 16)
    #| update(opt, F.mse_loss(out, y) + s + math.sqrt(number + 1))
    #| update(opt, F.mse_loss(out, y) + s + torch.tensor(number))
    #+ number = through((out.abs().mean() * s.exp()))
    #+ update(opt, F.mse_loss(out, y) + s + number)
    #| update(opt, F.mse_loss(out, y) + s + 0.25 * number)
    #| update(opt, F.mse_loss(out, y) + s + number / 16)
    #| update(opt, F.mse_loss(out, y) + s + torch.sqrt(number + 1))
    #| update(opt, F.mse_loss(out, y) + s + number)

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
