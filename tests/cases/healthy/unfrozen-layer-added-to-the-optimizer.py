"""A layer is unfrozen after 120 steps, and is added to the optimizer.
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
model = mlp()
model[0].requires_grad_(False)
opt = Adam(model[2].parameters())
train(opt, lambda: F.mse_loss(model(x), y), 120)
model.requires_grad_(True)
opt.add_param_group({"params": model[0].parameters()})
train(opt, lambda: F.mse_loss(model(x), y), 60)
print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
