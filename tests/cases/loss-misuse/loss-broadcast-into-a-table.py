"""Two operands of the loss differ by a dimension of size 1, and broadcast into a table of all pairs.

Repair: Give them the same shape.

severity = "warning"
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
labels = torch.arange(16) % 4
a, b = mlp(), mlp()
s = nn.Parameter(torch.tensor(0.0))
opt = torch.optim.SGD([*a.parameters(), *b.parameters(), s], 0.05)
for step in range(3):
    logits = b(a(x)) * s.exp()
    column, flat = F.linear(logits, torch.ones(1, 4)), y.sum(1)
    loss = nn.SmoothL1Loss()(column, flat)  #: broken blame
    #| loss = (flat - column).abs().mean()
    #| loss = ((column - flat) ** 2).sum(1).mean() / 2
    #| loss = (column.squeeze(1) - flat[:, None]).square().mean()
    #| loss = -(logits.log_softmax(1)[:, 0] * column.detach()).mean()
    #| loss = (F.cross_entropy(logits, labels, reduction="none") * flat.abs().unsqueeze(1)).mean()
    #| loss = F.mse_loss(column, flat + 0.9 * column.detach())
    #| loss = F.relu(1 - flat.sign() * column).mean()
    #| loss = (logits.view(16, 1, 2, 2).tanh() - y.view(16, 2, 2)).abs().mean()
    #+ loss = nn.SmoothL1Loss()(column.squeeze(1), flat)
    #| loss = (flat - column.squeeze(1)).abs().mean()
    #| loss = ((column - flat[:, None]) ** 2).sum(1).mean() / 2
    #| loss = (column.squeeze(1) - flat).square().mean()
    #| loss = -(logits.log_softmax(1)[:, 0] * column.squeeze(1).detach()).mean()
    #| loss = (F.cross_entropy(logits, labels, reduction="none") * flat.abs()).mean()
    #| loss = F.mse_loss(column, flat[:, None] + 0.9 * column.detach())
    #| loss = F.relu(1 - flat.sign() * column.squeeze(1)).mean()
    #| loss = (logits.view(16, 2, 2).tanh() - y.view(16, 2, 2)).abs().mean()
    update(opt, loss)

print(f"final {loss.item():.6f}")
