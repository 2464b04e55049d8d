"""The gradients are read after `zero_grad` has set them to None.

Repair: Clear them after reading.

error = "has no attribute 'norm'"
says = ["has been cleared"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
net = mlp()
net(x).sum().backward()
net.zero_grad()  #: broken
for weight in net.parameters():
    print(weight.grad.norm())  #: blame
#+ net.zero_grad()
print(f"final {net(x).sum().item():.6f}")
