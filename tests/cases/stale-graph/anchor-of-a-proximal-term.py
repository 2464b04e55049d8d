r"""The anchor is the network's output before training, and still has its graph.

Repair: Detach it. Computed again, it would make the term 0.

error = "Trying to backward through the graph a second time"
advises = ['`anchor\.detach\(\)`']
never_says = ["compute .* again"]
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
optimizer, anchor = sgd(net), net(x).softmax(1)  #: broken
#+ optimizer, anchor = sgd(net), net(x).softmax(1).detach()
for _ in range(3):
    update(optimizer, F.mse_loss(net(x), y) + F.mse_loss(net(x).softmax(1), anchor))  #: blame

print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
