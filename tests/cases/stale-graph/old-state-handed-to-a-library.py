r"""The script carries its state, with its graph, into the next step. The library that is handed it is not at fault.

Repair: Detach the state.

error = "Trying to backward through the graph a second time"
remedy = "DetachState"
advises = ["^.*detach `state`"]
never_says = ['help: .*kit 1\.2']
"""

import torch
from torch import nn

from kit import lib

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
net, state = mlp(), torch.zeros(6, 4)
optimizer = sgd(net)
for _ in range(3):
    state = lib.mix(net(x), state)  #: blame
    update(optimizer, state.sum())
    #+ state = state.detach()

print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")


#== kit/lib.py
import torch


def mix(*parts):
    return torch.stack(parts).tanh().sum(0)


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
