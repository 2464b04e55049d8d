"""The optimizer loads the state of a run whose learning rate had reached 0.

Repair: Set the rate after loading.

severity = "warning"
advises = ["`lr`"]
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
first = Adam(model.parameters())
train(first, lambda: F.mse_loss(model(x), y))
first.param_groups[0]["lr"] = 0
second = Adam(model.parameters())  #: blame
second.load_state_dict(first.state_dict())
#+ second.param_groups[0]["lr"] = 1e-3
train(second, lambda: F.mse_loss(model(x), y))
print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
