"""The rate is 0 in every fourth step only.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import SGD, lr_scheduler

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def train(opt, loss, steps=30, after=lambda: None):
    for _ in range(steps):
        opt.zero_grad()
        loss().backward()
        opt.step()
        after()


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
opt = SGD(model.parameters(), 0.01)
train(opt, lambda: F.mse_loss(model(x), y), 129, lr_scheduler.LambdaLR(opt, lambda step: step % 4 / 3).step)
print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
