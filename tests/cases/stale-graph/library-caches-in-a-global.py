r"""A library caches a function of the user's weight in a global dict.

Repair: Patch the library to take the cache out.

error = "Trying to backward through the graph a second time"
advises = ['kit 1\.2', "cache.*`waves`"]
never_says = ['\.detach\(\)']
"""

import torch
from torch import nn

from kit import lib  #: broken
#+ from kit import patched as lib

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x = torch.randn(6, 4)
net = mlp()
optimizer = sgd(net)
for _ in range(3):
    waves = lib.table(net[2].bias, 3)  #: blame
    update(optimizer, (net(x) * waves).sum())

print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")


#== kit/lib.py -> kit/patched.py
TABLES = {}


def table(phases, count):
    if count not in TABLES:  #: broken
        TABLES[count] = (phases * count).sin()  #: broken shows
    return TABLES[count]  #: broken
    #+ return (phases * count).sin()


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
kit/patched.py,,
