r"""The script asks a library's layer to work in place, on a result that the backward pass needs.

Repair: Build it with `inplace=False`.

error = "modified by an inplace operation"
advises = ["`Swish`.*`inplace=False`"]
never_says = ['help: .*kit 1\.2']
"""

import torch
from torch import nn

from kit import lib

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
activation = lib.Swish(inplace=True)  #: broken blame
#+ activation = lib.Swish(inplace=False)
loss = activation(mlp()(x).tanh()).sum()
loss.backward()
print(f"final {loss.item():.6f}")


#== kit/lib.py
from torch import nn


class Swish(nn.Module):
    def __init__(self, inplace=False):
        super().__init__()
        self.inplace = inplace

    def forward(self, rows):
        return rows.mul_(2) if self.inplace else rows * 2  #: shows


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
