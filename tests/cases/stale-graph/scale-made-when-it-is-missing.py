r"""The loop computes the scale from a weight in its first step only.

Repair: Compute it in every step.

error = "Trying to backward through the graph a second time"
remedy = "Recompute"
advises = ["cache"]
never_says = ['\.detach\(\)']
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


x = torch.randn(6, 4)
net, scale = mlp(), None
optimizer = sgd(net)
for _ in range(3):
    if scale is None:  #: broken
        scale = net[2].bias.exp()  #: broken blame
    #+ scale = net[2].bias.exp()
    update(optimizer, (net(x) * scale).sum())

print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
