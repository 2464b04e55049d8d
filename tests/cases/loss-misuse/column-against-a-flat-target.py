"""A column of predictions meets a flat target, so every prediction is compared with every target.

Repair: Squeeze the column.

severity = "warning"
remedy = "Rewrite"
"""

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
for step in range(3):
    logits = b(a(x)) * s.exp()
    column, flat = F.linear(logits, torch.ones(1, 4)), y.sum(1)
    loss = F.mse_loss(column, flat)  #: broken blame
    #| loss = (flat - 2 * column).abs().mean()
    #+ loss = F.mse_loss(column.squeeze(1), flat)
    #| loss = (flat - (2 * column).squeeze(1)).abs().mean()
    update(opt, loss)

print(f"final {loss.item():.6f}")
