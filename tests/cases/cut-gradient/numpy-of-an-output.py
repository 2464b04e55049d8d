"""`numpy()` is called on a tensor that requires a gradient.

Repair: Detach it first, if it is only to be looked at.

error = "Can't call numpy()"
advises = ["keep the computation in torch"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(16, 4)
a = mlp()
z = a(x)
z.numpy()  #: broken blame
#+ z.detach().numpy()
print(f"final {z.sum().item():.6f}")
