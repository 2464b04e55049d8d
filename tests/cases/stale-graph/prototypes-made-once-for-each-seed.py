r"""The prototypes are computed by the trained network before its loop.

Repair: Compute them in every step.

error = "Trying to backward through the graph a second time"
remedy = "Recompute"
advises = ["^.*`prototypes`", '`prototypes\.detach\(\)`']
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x, y = torch.randn(6, 4), torch.randn(6, 4)


def train(net):
    optimizer, prototypes = sgd(net), net(y)  #: broken
    #+ optimizer = sgd(net)
    for _ in range(3):
        #+ prototypes = net(y)
        update(optimizer, (net(x) @ prototypes.T).logsumexp(1).sum())  #: blame
    print(f"final {net[0].weight.norm().item():.6f}")


for seed in range(2):
    train(mlp())
