"""The network is made of copies of one block, and one backward pass fills their gradients. The original is only a
template.
"""

import copy

import torch
from torch import nn

torch.manual_seed(0)

x = torch.randn(6, 4)
block = nn.Sequential(nn.Linear(4, 4), nn.Sigmoid())
net = nn.Sequential(*(copy.deepcopy(block) for _ in range(2)))
net(x).sum().backward()
print(f"final {net[0][0].weight.grad.norm().item():.6f}")
