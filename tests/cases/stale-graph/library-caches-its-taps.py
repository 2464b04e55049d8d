r"""A library's layer caches what it computes from a weight.

Repair: Switch its cache off.

error = "Trying to backward through the graph a second time"
advises = ['^.*`net\.use_cache`.*False', 'patch.*cache.*`self\.taps`']
never_says = ["carry the values"]
"""

import torch

from kit import lib

torch.manual_seed(0)


def sgd(*models):
    return torch.optim.SGD([weight for model in models for weight in model.parameters()], 0.1)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


x = torch.randn(6, 4)
net = lib.Filter()
#+ net.use_cache = False
optimizer = sgd(net)
for _ in range(3):
    out = net(x)  #: blame
    update(optimizer, out.sum())

print(f"final {net.raw.norm().item():.6f}")


#== kit/lib.py
import torch
from torch import nn


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.raw, self.taps, self.use_cache = nn.Parameter(torch.ones(4)), None, True

    def forward(self, rows):
        if self.taps is None or not self.use_cache:
            self.taps = self.raw.softmax(0)  #: shows
        return rows * self.taps


#== kit-1.2.dist-info/RECORD
kit/lib.py,,
