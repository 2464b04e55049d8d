"""The rows' losses are taken as numbers, so the loss that is made of them has no graph.

Repair: Stack the tensors.

error = "does not require grad and does not have a grad_fn"
"""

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


x, y = torch.randn(16, 4), torch.randn(16, 4)
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
for step in range(2):
    numbers = [F.mse_loss(a(row), y[0]).item() for row in x]  #: broken blame
    update(opt, torch.tensor(numbers).mean())  #: broken
    #| update(opt, torch.tensor(sum(numbers) / 16))
    #| update(opt, torch.tensor(np.median(numbers)))
    #+ numbers = [F.mse_loss(a(row), y[0]) for row in x]
    #+ update(opt, torch.stack(numbers).mean())
    #| update(opt, sum(numbers) / 16)
    #| update(opt, torch.stack(numbers).quantile(0.5))

print(f"final {sum(p.norm().item() for p in [*a.parameters(), *b.parameters()]):.6f}")
