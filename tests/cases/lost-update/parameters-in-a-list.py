r"""The Parameter is in a plain list, so the optimizer never gets it.

Repair: Use `nn.ParameterList`.

severity = "warning"
advises = ['nn\.ParameterList']
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import Adam

torch.manual_seed(0)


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
        self.gains = [nn.Parameter(torch.ones(4))]  #: broken blame
        #+ self.gains = nn.ParameterList([nn.Parameter(torch.ones(4))])

    def forward(self, h):
        h = h * self.gains[0]
        return self.head(h)


net = Net()
train(Adam(net.parameters()), lambda: F.mse_loss(net(x), y))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
