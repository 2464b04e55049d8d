"""The list holds the last eight losses, and the run ends soon after it is full.

notes = ["graph-leak"]
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(16, 4), torch.randn(16, 4)
model = mlp()
opt = torch.optim.SGD(model.parameters(), 0.05)
recent = [None] * 8
for step in range(12):
    loss = F.mse_loss(model(x), y)
    recent[step % 8] = loss
    opt.zero_grad()
    loss.backward()
    opt.step()

print(f"final {loss.item():.6f}")
