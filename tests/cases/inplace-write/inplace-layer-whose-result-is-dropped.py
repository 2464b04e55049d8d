"""The in-place activation overwrites the result of `tanh`. The script relies on that, and drops what it returns.

Repair: Build it with `inplace=False`, and assign its result.

error = "modified by an inplace operation"
advises = ["`inplace=False`.*assign"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
activation = nn.ReLU(inplace=True)  #: broken blame
#+ activation = nn.ReLU(inplace=False)
out = mlp()(x).tanh()
activation(out)  #: broken
#+ out = activation(out)
out.sum().backward()
print(f"final {out.sum().item():.6f}")
