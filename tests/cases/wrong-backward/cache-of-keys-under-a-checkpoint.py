"""The block appends its keys to a cache, and the checkpoint's recomputation appends them again.

Repair: Train without the cache.

error = "Recomputed values for the following tensors have different metadata"
names = ["use_cache"]
advises = ["pass `use_cache=False`"]
never_says = ["as an argument"]
"""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)
key = nn.Linear(4, 4)


def attend(x, cache):
    keys = key(x)
    if cache is not None:
        cache.append(keys)
        keys = torch.cat(cache, 1)  #: shows
    return (x @ keys.mT).softmax(-1) @ keys


def decode(x, use_cache=True):
    return checkpoint(attend, x, [] if use_cache else None, use_reentrant=False)  #: blame


optimizer = torch.optim.SGD(key.parameters(), lr=0.1)
for x in torch.randn(3, 2, 5, 4):
    loss = decode(x).square().mean()  #: broken
    #+ loss = decode(x, use_cache=False).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"final {loss.item():.6f}")
