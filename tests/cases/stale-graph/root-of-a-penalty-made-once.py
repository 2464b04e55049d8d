r"""The penalty is computed before the loop, and each step takes its root.

Repair: Compute it in every step.

error = "Trying to backward through the graph a second time"
remedy = "Recompute"
advises = ["`penalty`"]
says = ["don't detach"]
never_says = ['\.detach\(\)']
"""

import torch
import torch.nn.functional as F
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
net = mlp()
optimizer, penalty = sgd(net), sum(each.square().sum() for each in net.parameters())  #: broken
#+ optimizer = sgd(net)
for _ in range(3):
    #+ penalty = sum(each.square().sum() for each in net.parameters())
    update(optimizer, F.mse_loss(net(x), y) + 0.01 * penalty.sqrt())  #: blame

print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
