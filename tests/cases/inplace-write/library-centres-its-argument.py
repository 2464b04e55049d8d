r"""A library centres its argument in place, and the backward pass needs the old values.

Repair: Give it a copy.

error = "modified by an inplace operation"
names = ["scores"]
advises = ['^.*`scores = scores\.clone\(\)`', 'kit 1\.2']
never_says = ['write on line \d+ out']
"""

import torch
from torch import nn

from kit import lib

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


x = torch.randn(6, 4)
scores = mlp()(x).sigmoid()
loss = lib.centred(scores).sum()  #: broken blame
#+ loss = lib.centred(scores.clone()).sum()
loss.backward()
print(f"final {loss.item():.6f}")


#== kit/lib.py
def centred(values):
    values -= values.mean()  #: shows
    return values


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
