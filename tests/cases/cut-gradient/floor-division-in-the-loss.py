"""Floor division has no derivative.

Repair: Use true division.

error = "is not implemented"
advises = ["differentiable"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(16, 4)
a = mlp()
z = a(x) // 2  #: broken blame
#+ z = a(x) / 2
z.sum().backward()
print(f"final {z.sum().item():.6f}")
