r"""`detach_` is called on a view.

Repair: Use `detach`.

error = "Can't detach views in-place"
says = ['last = last\.detach\(\)']
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
last = mlp()(x)[-1]
last.detach_()  #: broken blame
#+ last = last.detach()
print(f"final {last.sum().item():.6f}")
