"""A layer is unfrozen after 120 steps, but the optimizer was built without it.

Repair: Add its weights to the optimizer.

severity = "warning"
advises = ["add_param_group"]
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
opt = Adam([p for p in model.parameters() if p.requires_grad])  #: blame
for steps in (120, 60):
    train(opt, lambda: F.mse_loss(model(x), y), steps)
    model.requires_grad_(True)
    #+ if len(opt.param_groups) == 1:
        #+ opt.add_param_group({"params": model[0].parameters()})

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
