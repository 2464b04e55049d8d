"""A decay for every second epoch is stepped after every batch, so the rate is soon too small to move the weights.

Repair: Give its period in batches.

severity = "warning"
advises = ["schedule.*epochs"]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Adam, lr_scheduler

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
opt = Adam(model.parameters())
schedule = lr_scheduler.StepLR(opt, 2, 0.1)  #: broken blame
#+ schedule = lr_scheduler.StepLR(opt, 40, 0.1)
train(opt, lambda: F.mse_loss(model(x), y), 60, schedule.step)
print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
