"""The tensor for the results requires a gradient, so it is a leaf that can't be written.

Repair: Make it without `requires_grad`.

error = "is being used in an in-place operation"
advises = ["without `requires_grad`"]
never_says = ["no_grad"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
net, results = mlp(), torch.zeros(6, 4, requires_grad=True)  #: broken
#+ net, results = mlp(), torch.zeros(6, 4)
results[0] = net(x[0])  #: blame
print(f"final {results.sum().item():.6f}")
