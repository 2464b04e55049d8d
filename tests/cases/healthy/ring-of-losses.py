"""The list keeps a fixed number of losses with their graphs.

notes = ["graph-leak"]
"""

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
recent = [None] * 8
#| recent = [None] * 12
for step in range(30):
    loss = F.mse_loss(model(x), y)
    recent[step % 8] = loss
    #| recent[step % 12] = loss
    update(opt, loss)

print(f"final {loss.item():.6f}")
