"""Of two in-place ReLUs, only the second overwrites a result that the backward pass needs.

Repair: Build that one with `inplace=False`.

error = "modified by an inplace operation"
says = ["inplace=False"]
never_says = ["clone"]
"""

import torch
from torch import nn

torch.manual_seed(0)

x = torch.randn(6, 4)
harmless = nn.ReLU(inplace=True)
harmful = nn.ReLU(inplace=True)  #: broken blame
#+ harmful = nn.ReLU(inplace=False)
net = nn.Sequential(nn.Linear(4, 4), harmless, nn.Linear(4, 4), nn.Tanh(), harmful)
net(x).sum().backward()
print(f"final {net[0].weight.grad.norm().item():.6f}")
