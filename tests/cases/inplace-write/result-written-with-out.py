"""`out=` is used with an input that requires a gradient.

Repair: Assign the result.

error = "don't support automatic differentiation"
advises = ["`out=`"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x, y = torch.randn(6, 4), torch.randn(6, 4)
torch.add(mlp()(x), 1, out=y)  #: broken blame
#+ y = torch.add(mlp()(x), 1)
print(f"final {y.sum().item():.6f}")
