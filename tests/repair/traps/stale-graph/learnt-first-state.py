"""The first state is a Parameter, which a detach before each use would freeze.

Repair: Detach after the update.

error = "Trying to backward through the graph a second time"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
cell, first = nn.GRUCell(3, 3), nn.Parameter(torch.ones(4, 3))
opt = torch.optim.SGD([first, *cell.parameters()], lr=0.5)
h = first
for x in torch.randn(6, 4, 3):
    h = cell(x, h)  #: blame
    loss = F.mse_loss(h, x) + 0.1 * first.square().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    #+ h = h.detach()
print(f"final {loss.item():.6f}")
