"""The detached state is assigned to `hiden`, so `hidden` keeps its graph.

Repair: Spell the name `hidden`.

error = "Trying to backward through the graph a second time"
remedy = "UseName"
advises = ["`hiden`.*`hidden`"]
never_says = ["don't detach"]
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
for _ in range(3):
    hidden = cell(x, hidden)  #: blame
    update(optimizer, hidden.sum())
    hiden = hidden.detach()  #: broken
    #+ hidden = hidden.detach()

print(f"final {sum(p.norm().item() for p in cell.parameters()):.6f}")
