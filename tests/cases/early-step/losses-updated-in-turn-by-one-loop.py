r"""Both losses are computed first. The update for the first changes weights that the second needs.

Repair: Update once, after both backward passes.

error = "modified by an inplace operation"
remedy = "Delay"
advises = ['`optimizer\.step\(\)`.* until']
never_says = ["help: move"]
"""

import torch
from torch import nn

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


x, y = torch.randn(6, 4), torch.randn(6, 4)
net = mlp()
optimizer = sgd(net)
for loss in [net(x).sum(), net(y).sum()]:
    loss.backward()
    optimizer.step()  #: broken blame

#+ optimizer.step()
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
