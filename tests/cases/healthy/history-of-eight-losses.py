"""The list keeps the last eight losses with their graphs, and no more.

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
history = []
for step in range(30):
    loss = F.mse_loss(model(x), y)
    history.append(loss)
    if len(history) > 8:
        history.pop(0)
        #| history = history[1:]
    update(opt, loss)

print(f"final {loss.item():.6f}")
