"""The module keeps its last output, with its graph, to penalise the change.

Repair: Keep it detached.

error = "Trying to backward through the graph a second time"
says = ["detach `self.last`"]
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


class Smooth(nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.last = mlp(), torch.zeros(6, 4)

    def forward(self, rows):
        now = self.net(rows)
        change = (now - self.last).square().mean()  #: blame
        self.last = now  #: broken
        #+ self.last = now.detach()
        return now.sum() + change


net = Smooth()
optimizer = sgd(net)
for _ in range(3):
    update(optimizer, net(x))

print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
