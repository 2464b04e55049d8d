r"""`math.exp` turns the learned weight of the loss into a number, so only the added term trains it.

Repair: Use `torch.exp`.

severity = "warning"
advises = ['torch\.exp|\.exp\(\)']
"""

import math
from math import exp

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
s = nn.Parameter(torch.zeros(()))
opt.add_param_group({"params": [s]})
for step in range(8):
    loss = F.mse_loss(model(x), y) * math.exp(-s) + s  #: broken blame
    #| loss = F.mse_loss(model(x), y) * exp(-s) + s
    #+ loss = F.mse_loss(model(x), y) * torch.exp(-s) + s
    update(opt, loss)

print(f"final {loss.item():.6f}")
