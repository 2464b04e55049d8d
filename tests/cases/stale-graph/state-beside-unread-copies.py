"""The state carries its graph into the next step. The unread variables have its shape and similar names, and are no
typos.

Repair: Detach the state.

error = "Trying to backward through the graph a second time"
remedy = "DetachState"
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


x, y = torch.randn(6, 4), torch.randn(6, 4)
cell = nn.GRUCell(4, 4)
optimizer, hidden = sgd(cell), torch.zeros(6, 4)
for _ in range(3):
    hidden_aux = cell(y)
    hidden = cell(x, hidden)  #: blame
    update(optimizer, hidden.sum())
    hidden_log, hidden2 = hidden.detach(), hidden.detach()
    #+ hidden = hidden.detach()

print(f"final {sum(p.norm().item() for p in cell.parameters()):.6f}")
