"""The rate reaches 0 after 150 of 300 steps.

Repair: Give the schedule the length of the run.

severity = "warning"
advises = ["schedule.*epochs"]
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
schedule = lr_scheduler.LinearLR(opt, 1.0, 0.0, total_iters=150)  #: broken blame
#+ schedule = lr_scheduler.LinearLR(opt, 1.0, 0.0, total_iters=300)
train(opt, lambda: F.mse_loss(model(x), y), 300, schedule.step)
print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
