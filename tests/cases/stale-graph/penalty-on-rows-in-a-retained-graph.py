"""The penalty is computed from a weight's rows before the loop. Its graph is retained, but the update changes the rows
that it saved.

Repair: Compute it in every step.

error = "another view of its base has been modified inplace"
remedy = "Recompute"
advises = ["`penalty`"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


x = torch.randn(6, 4)
net = mlp()
optimizer, penalty = sgd(net), sum(row.norm() for row in net[0].weight)  #: broken
#+ optimizer = sgd(net)
for _ in range(3):
    optimizer.zero_grad()
    (net(x).sum() + penalty).backward(retain_graph=True)  #: broken blame
    #+ penalty = sum(row.norm() for row in net[0].weight)
    #+ (net(x).sum() + penalty).backward()
    optimizer.step()

print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
