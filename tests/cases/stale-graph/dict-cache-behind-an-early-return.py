"""A function returns early if its dict has the size already, so later steps get the first step's filter.

Repair: Take the cache out.

error = "Trying to backward through the graph a second time"
names = ["filters"]
"""

import torch
from torch import nn

torch.manual_seed(0)
width = nn.Parameter(torch.tensor(1.0))
filters = {}


def gaussian(size):
    if size in filters:  #: broken
        return filters[size]  #: broken
    taps = (-(torch.arange(size) / width).square()).exp()
    filters[size] = taps  #: blame
    return taps


optimizer = torch.optim.SGD([width], lr=0.1)
for signal in torch.randn(5, 16, 6):
    loss = (signal @ gaussian(6) - signal[:, 1]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
