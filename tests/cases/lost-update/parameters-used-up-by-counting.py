"""Counting the parameters uses up their iterator, so the optimizer gets an empty group.

Repair: Make a list of them.

severity = "warning"
advises = ["`opt`"]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def train(opt, loss, steps=30):
    for _ in range(steps):
        opt.zero_grad()
        loss().backward()
        opt.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
body, head = mlp(), mlp()
weights = body.parameters()  #: broken
#+ weights = list(body.parameters())
print(sum(each.numel() for each in weights))
opt = Adam([{"params": weights}, {"params": head.parameters()}])  #: blame
train(opt, lambda: F.mse_loss(head(body(x)), y))
print(f"final {sum(p.norm().item() for p in [*body.parameters(), *head.parameters()]):.6f}")
