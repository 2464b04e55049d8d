r"""The weights of the loss are refreshed every tenth step, and keep their graph in between.

Repair: Detach them.

error = "Trying to backward through the graph a second time"
says = ['confidence\.detach\(\)']
never_says = ["cache"]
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
net = mlp()
optimizer = sgd(net)
for round in range(3):
    if round % 10 == 0:
        confidence = net(x).sigmoid()  #: broken
        #+ confidence = net(x).sigmoid().detach()
    update(optimizer, (net(x) * confidence).sum())  #: blame

print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
