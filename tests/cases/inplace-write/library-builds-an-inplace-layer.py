r"""A library builds a block whose in-place ReLU overwrites the result of `tanh`.

Repair: Switch that layer's `inplace` off.

error = "modified by an inplace operation"
says = ['set `net\[2\]\.inplace = False`']
never_says = ["clone"]
"""

import torch

from kit import lib

torch.manual_seed(0)

x = torch.randn(6, 4)
net = lib.block()  #: blame
#+ net[2].inplace = False
net(x).sum().backward()
print(f"final {net[0].weight.grad.norm().item():.6f}")


#== kit/lib.py
from torch import nn


def block():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.ReLU(inplace=True))  #: shows


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
