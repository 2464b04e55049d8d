r"""The script steps a library's optimizer between two backward passes that need the same weights.

Repair: Step after both.

error = "modified by an inplace operation"
remedy = "Delay"
# Computing the second loss again after the update is sound too.
other_losses = [5.600962]
advises = ['^.*`optimizer\.step\(\)`']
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


x, y = torch.randn(6, 4), torch.randn(6, 4)
net = mlp()
optimizer = lib.Wrapped(sgd(net))
first, second = net(x).sum(), net(y).sum()
first.backward()
#+ second.backward()
optimizer.step()  #: blame
second.backward()  #: broken
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")


#== kit/lib.py
class Wrapped:
    def __init__(self, inner):
        self.inner = inner

    def step(self):
        self.inner.step()  #: shows


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
