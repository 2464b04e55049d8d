"""`requires_grad` is switched off on a tensor that is no leaf.

Repair: Detach it.

error = "only change requires_grad flags of leaf variables"
advises = ["detach"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(16, 4)
a = mlp()
z = a(x)
z.requires_grad = False  #: broken blame
#+ z = z.detach()
print(f"final {z.sum().item():.6f}")
