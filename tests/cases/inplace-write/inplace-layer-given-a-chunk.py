"""The in-place activation writes to one of the views that `chunk` returns.

Repair: Build it with `inplace=False`.

error = "is a view and is being modified inplace"
says = ["inplace=False"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
activation = nn.SiLU(True)  #: broken blame
#+ activation = nn.SiLU(False)
left, right = mlp()(x).chunk(2, 1)
gated = activation(left) * right  #: light
print(f"final {gated.sum().item():.6f}")
