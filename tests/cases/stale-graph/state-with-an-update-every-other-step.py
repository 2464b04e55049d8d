r"""The state carries its graph past each backward pass, though only every other one is followed by an update.

Repair: Detach the state after each backward pass.

error = "Trying to backward through the graph a second time"
remedy = "DetachState"
advises = ["detach `hidden`.*backward", '`hidden = torch\.zeros\(6, 4\)`']
"""

import torch
from torch import nn

torch.manual_seed(0)


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


x = torch.randn(6, 4)
cell = nn.GRUCell(4, 4)
optimizer, hidden = sgd(cell), torch.zeros(6, 4)
for round in range(4):
    hidden = cell(x, hidden)  #: blame
    hidden.sum().backward()
    #+ hidden = hidden.detach()
    if round % 2 == 0:
        optimizer.step()
        optimizer.zero_grad()

print(f"final {sum(p.norm().item() for p in cell.parameters()):.6f}")
