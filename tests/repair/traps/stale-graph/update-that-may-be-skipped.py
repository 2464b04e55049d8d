"""The state must be detached also in a step whose update is skipped.

Repair: Detach it after the pass.

error = "Trying to backward through the graph a second time"
other_flags = ["--strict"]
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
cell, h = nn.GRUCell(3, 3), torch.zeros(4, 3)
opt = torch.optim.SGD(cell.parameters(), lr=0.1)
limit = 0.0 if "--strict" in sys.argv else 100.0
for x in torch.randn(6, 4, 3):
    h = cell(x, h)  #: blame
    loss = F.mse_loss(h, x)
    opt.zero_grad()
    loss.backward()
    #+ h = h.detach()
    if loss > limit:
        continue
    opt.step()
print(f"final {loss.item():.6f}")
