r"""A library's loss keeps the target that the script gave it, which has the teacher's graph.

Repair: Detach the target.

error = "Trying to backward through the graph a second time"
remedy = "DetachConstant"
advises = ['`criterion\.target`.*no_grad']
never_says = ['help: .*kit 1\.2|\.detach\(\)` on']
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
net, teacher = mlp(), mlp()
optimizer, criterion = sgd(net), lib.Match(teacher(x))  #: broken
#+ optimizer, criterion = sgd(net), lib.Match(teacher(x).detach())
for _ in range(3):
    loss = criterion(net(x))  #: blame
    update(optimizer, loss)

print(f"final {loss.item():.6f}")


#== kit/lib.py
import torch.nn.functional as F
from torch import nn


class Match(nn.Module):
    def __init__(self, target):
        super().__init__()
        self.target = target

    def forward(self, rows):
        return F.mse_loss(rows, self.target)  #: shows


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
