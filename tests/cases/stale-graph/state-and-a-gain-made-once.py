"""There are two faults. The state carries its graph into the next step, and the gain is computed from a weight before
the loop.

Repair: Detach the state, and compute the gain in every step.

error = "Trying to backward through the graph a second time"
advises = ["detach `hidden`", "compute `gain`"]
never_says = ["and `gain`"]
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
optimizer, gain = sgd(cell), cell.bias_ih[:4].exp()  #: broken
#+ optimizer = sgd(cell)
hidden = torch.zeros(6, 4)
for _ in range(3):
    hidden = cell(x, hidden)  #: blame
    #+ gain = cell.bias_ih[:4].exp()
    update(optimizer, (hidden * gain).sum())
    #+ hidden = hidden.detach()

print(f"final {sum(p.norm().item() for p in cell.parameters()):.6f}")
