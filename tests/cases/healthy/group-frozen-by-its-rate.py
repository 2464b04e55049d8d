"""One parameter group has a rate of 0 on purpose.

notes = ["lost-update"]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import SGD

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
opt = SGD([{"params": model[0].parameters(), "lr": 0.0}, {"params": model[2].parameters()}], 0.01)
train(opt, lambda: F.mse_loss(model(x), y))
print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
