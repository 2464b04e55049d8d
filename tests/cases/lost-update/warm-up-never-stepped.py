r"""The warm-up starts at a rate of 0, and its scheduler is never stepped.

Repair: Step it after each update.

severity = "warning"
advises = ['scheduler.*`step\(\)`']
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
schedule = lr_scheduler.LambdaLR(opt, lambda step: min(step / 10, 1.0))  #: blame
train(opt, lambda: F.mse_loss(model(x), y))  #: broken
#+ train(opt, lambda: F.mse_loss(model(x), y), after=schedule.step)
print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
