"""The layer is built in the first forward pass, after the optimizer.

Repair: Run the network once before building the optimizer.

severity = "warning"
advises = ["add_param_group"]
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
        self.late = None

    def forward(self, h):
        self.late = self.late or nn.Linear(4, 4)  #: blame
        h = self.late(h)
        return self.head(h)


net = Net()
#+ net(x)
train(Adam(net.parameters()), lambda: F.mse_loss(net(x), y))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
