"""A computed tensor is assigned to a module's Parameter.

Repair: Run the module with it through `functional_call`.

error = "as parameter 'weight'"
advises = ["functional_call"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(16, 4)
a = mlp()
a[0].weight = a[0].weight * 2  #: broken blame
out = a(x)  #: broken
#+ out = torch.func.functional_call(a, {"0.weight": a[0].weight * 2}, x)
print(f"final {out.sum().item():.6f}")
