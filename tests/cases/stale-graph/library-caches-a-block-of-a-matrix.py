r"""A library caches the inverse of a constant block. It is cut from a matrix that also holds the trained input, so it
has a graph.

Repair: Fill the cache before the loop, under `torch.no_grad()`.

error = "Trying to backward through the graph a second time"
advises = ['cache.*`torch\.no_grad\(\)`']
never_says = ["freeze"]
"""

import torch

from kit import lib

torch.manual_seed(0)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


field, wells = lib.Field(), torch.rand(2, requires_grad=True)
optimizer = torch.optim.SGD([wells], 0.1)
#+ with torch.no_grad():
    #+ field(wells)
for _ in range(3):
    loss = field(wells)  #: blame
    update(optimizer, loss)

print(f"final {loss.item():.6f}")


#== kit/lib.py
import torch
from torch import nn


class Field(nn.Module):
    inverse = None

    def forward(self, wells):
        spots = torch.cat([torch.arange(3.0), wells])
        joint = (-((spots[:, None] - spots) ** 2)).exp()
        if self.inverse is None:
            self.inverse = torch.linalg.inv(joint[:3, :3])  #: shows
        return (joint[3:, :3] @ self.inverse).sum()


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
