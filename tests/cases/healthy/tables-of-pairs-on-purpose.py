"""Each loss broadcasts into a table of all pairs on purpose: a ranking, a kernel, a distance or a matching.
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
    loss = (F.softplus(column.squeeze(1) - column) * (flat[:, None] > flat)).mean()
    #| loss = F.relu(1 - (column[:8] - column[8:, 0])).mean()
    #| loss = (-((column - flat) ** 2)).exp().mean()
    #| loss = 2 * (column - flat).abs().mean() - (column - column.squeeze(1)).abs().mean()
    #| loss = 2 * (column - flat).abs().mean() - (column - column.T).abs().mean()
    #| loss = F.cross_entropy(-(column - flat).square(), torch.arange(16))
    #| loss = (column - flat).abs().min(1).values.mean()
    #| loss = ((column - flat).abs() * torch.rand(16, 16)).sum()
    #| loss = (column * flat).sum(1).square().mean()
    #| loss = (logits.square().sum(1, keepdim=True) + y.square().sum(1) - 2 * logits @ y.T).mean()
    update(opt, loss)

print(f"final {loss.item():.6f}")
