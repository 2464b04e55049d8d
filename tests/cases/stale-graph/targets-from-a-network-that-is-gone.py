"""The targets keep the graph of a network that nothing trains.

Repair: Detach them.

error = "Trying to backward through the graph a second time"
says = ["no_grad"]
never_says = ["Parameter"]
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


x = torch.randn(6, 4)
net, targets = mlp(), mlp()(x)  #: broken
#+ net, targets = mlp(), mlp()(x).detach()
optimizer = sgd(net)
for _ in range(3):
    update(optimizer, F.mse_loss(net(x), targets))  #: blame

print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
