"""The state carries its graph into the next step, through a helper that has other names for it.

Repair: Detach the state.

error = "Trying to backward through the graph a second time"
names = ["hidden"]
advises = ["detach `hidden`"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x = torch.randn(6, 4)
cell = nn.GRUCell(4, 4)
optimizer, hidden = sgd(cell), torch.zeros(6, 4)


def learn(rows, h):
    new = cell(rows, h)  #: blame
    update(optimizer, new.sum())
    return new


for _ in range(3):
    hidden = learn(x, hidden)  #: broken
    #+ hidden = learn(x, hidden).detach()

print(f"final {sum(p.norm().item() for p in cell.parameters()):.6f}")
