"""The fixed network is in eval mode, and is kept in a plain list so that the optimizer does not get it.

notes = ["lost-update"]
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)


def mlp(inputs=4, outputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


def train(opt, loss, steps=30):
    for _ in range(steps):
        opt.zero_grad()
        loss().backward()
        opt.step()


x, y = torch.randn(16, 4), torch.randn(16, 4)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 4)
        self.hidden = [mlp().eval()]

    def forward(self, h):
        h = self.hidden[0](h)
        return self.head(h)


net = Net()
train(Adam(net.parameters()), lambda: F.mse_loss(net(x), y))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
