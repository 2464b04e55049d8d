"""The old `weight_norm` stores a weight with a graph, which `deepcopy` refuses.

Repair: Use the parametrization.

error = "support the deepcopy protocol"
advises = ["parametrizations"]
"""

import copy

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


a = mlp()
nn.utils.weight_norm(a[0])  #: broken blame
#+ nn.utils.parametrizations.weight_norm(a[0])
copy.deepcopy(a)  #: light
print(f"final {sum(p.norm().item() for p in a.parameters()):.6f}")
