"""Every batch adds entries to the cache and reads old ones, as if it were state.

Repair: Take the cache out.

error = "Trying to backward through the graph a second time"
"""

import torch
from torch import nn

torch.manual_seed(0)
encoder, items, cache = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), torch.randn(9, 3), {}
opt = torch.optim.SGD(encoder.parameters(), lr=0.1)


def embed(index):
    if index not in cache:  #: broken
        cache[index] = encoder(items[index])  #: broken blame
    #+ cache[index] = encoder(items[index])
    return cache[index]


for step in range(8):
    loss = (embed(step) @ embed(step + 1) - 1).square()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(f"final {loss.item():.6f}")
