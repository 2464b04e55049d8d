r"""A library's smoother keeps its running value, with its graph, from call to call.

Repair: Detach that value after each update.

error = "Trying to backward through the graph a second time"
advises = ['detach `meter\.level`']
never_says = ['`self|help: .*kit 1\.2']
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
net, meter = mlp(), lib.Smoother()
optimizer = sgd(net)
for _ in range(3):
    smooth = meter.add(net(x))  #: blame
    update(optimizer, smooth.square().mean())
    #+ meter.level = meter.level.detach()

print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")


#== kit/lib.py
class Smoother:
    level = 0.0

    def add(self, value):
        self.level = 0.9 * self.level + value.tanh()  #: shows
        return self.level


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
