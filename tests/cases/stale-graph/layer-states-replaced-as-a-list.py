r"""The list of the layers' states is replaced in each step, and the new states keep their graphs.

Repair: Detach each of them.

error = "Trying to backward through the graph a second time"
remedy = "DetachState"
advises = ['detach `states`.*update \(line 22\)']
never_says = ["clear|still holds"]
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
cells = nn.ModuleList(nn.GRUCell(4, 4) for _ in range(3))
optimizer, states = sgd(cells), [torch.zeros(6, 4)] * 3
for _ in range(3):
    newer = [cell(x, state) for cell, state in zip(cells, states)]  #: blame
    update(optimizer, sum(newer).sum())
    states = newer  #: broken
    #+ states = [state.detach() for state in newer]

print(f"final {sum(p.norm().item() for p in cells.parameters()):.6f}")
