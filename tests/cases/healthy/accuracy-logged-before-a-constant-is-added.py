"""Numbers leave the graph for the log. What is then added to the loss does not come from them.
"""

import math

import numpy as np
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


x = torch.randn(16, 4)
labels = torch.arange(16) % 4
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
for step in range(6):
    out = b(a(x)) + s
    accuracy = (out.argmax(1) == labels).float().mean().item()
    shown = out.detach().numpy()
    update(opt, F.cross_entropy(out, labels) + 1e-8)
    #| update(opt, F.cross_entropy(out, labels) + 0.5 * math.log(2 * math.pi))
    #| update(opt, F.cross_entropy(out, labels) + torch.tensor(np.log(2.0)))
    #| update(opt, F.cross_entropy(out, labels) + step / 10 * out.square().mean())

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
