r"""A library normalises the user's weight in place, with gradients on.

Repair: Call it under `torch.no_grad()`.

error = "is being used in an in-place operation"
advises = ['^.*`net\[0\]\.weight`.*no_grad']
never_says = ["weight = "]
"""

import torch
from torch import nn

from kit import lib

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


net = mlp()
lib.normalise(net[0].weight)  #: broken blame
#+ with torch.no_grad():
    #+ lib.normalise(net[0].weight)
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")


#== kit/lib.py
def normalise(weight):
    weight /= weight.norm()  #: shows


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
