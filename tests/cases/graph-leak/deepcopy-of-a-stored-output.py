"""The module holds an output with its graph, which `deepcopy` refuses.

Repair: Store it detached.

error = "support the deepcopy protocol"
advises = ["detach"]
"""

import copy

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(16, 4)
a = mlp()
a.last = a(x)  #: broken blame
#+ a.last = a(x).detach()
copy.deepcopy(a)  #: light
print(f"final {sum(p.norm().item() for p in a.parameters()):.6f}")
