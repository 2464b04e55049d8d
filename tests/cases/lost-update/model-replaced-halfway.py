"""The model is replaced during training, and the optimizer keeps the old one's weights.

Repair: Build a new optimizer with it.

severity = "warning"
"""

import copy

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
model = nn.Sequential(mlp(), mlp())
opt = torch.optim.SGD(model.parameters(), 0.1)
for step in range(8):
    if step == 3:
        model = copy.deepcopy(model)  #: blame
        #| model = nn.Sequential(mlp(), mlp())
        #+ opt = torch.optim.SGD(model.parameters(), 0.1)
    update(opt, F.mse_loss(model(x), y))

print(f"final {sum(p.norm().item() for p in model.parameters()):.6f}")
