"""`argmax` gives integers, which can't require a gradient.

Repair: Use a soft choice.

error = "only Tensors of floating point"
advises = ["argmax"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(16, 4)
a = mlp()
z = a(x).argmax(1)  #: broken blame
#+ z = a(x).softmax(1)
z.requires_grad_()  #: light
print(f"final {z.sum().item():.6f}")
