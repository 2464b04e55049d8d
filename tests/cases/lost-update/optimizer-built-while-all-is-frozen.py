"""The optimizer takes only weights that require a gradient, at a time when none does.

Repair: Unfreeze them first.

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
model = mlp().requires_grad_(False)
#+ model.requires_grad_(True)
opt = Adam([{"params": [p for p in model.parameters() if p.requires_grad]}])  #: blame
model.requires_grad_(True)  #: broken
train(opt, lambda: F.mse_loss(model(x), y))
print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
