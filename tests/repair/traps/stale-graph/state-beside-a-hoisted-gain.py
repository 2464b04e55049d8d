"""Carried state must be detached, and a gain that is made once must not be.

Repair: Detach the state, and compute the gain in each step.

error = "Trying to backward through the graph a second time"
"""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
cell = nn.GRUCell(3, 3)
opt = torch.optim.SGD(cell.parameters(), lr=0.1)
h = torch.zeros(4, 3)
gain = cell.bias_ih[:3].exp()  #: broken blame
for x in torch.randn(6, 4, 3):
    #+ gain, h = cell.bias_ih[:3].exp(), h.detach()
    h = cell(x, h)
    loss = F.mse_loss(h * gain, x)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
