r"""The helper adds in place to the result of `exp`, which the backward pass needs.

Repair: Return a new tensor, and assign it.

error = "modified by an inplace operation"
names = ["scores"]
advises = ['`values = values \+ 1`.*`scores`']
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)


def shift(values):
    values += 1  #: broken blame
    #+ return values + 1


scores = mlp()(x).exp()
shift(scores)  #: broken
#+ scores = shift(scores)
scores.sum().backward()
print(f"final {scores.sum().item():.6f}")
