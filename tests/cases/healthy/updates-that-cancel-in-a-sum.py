"""The two entries move by the same amount in opposite directions, so their sum never changes.
"""

import torch
from torch import nn
from torch.optim import SGD

torch.manual_seed(0)


def train(opt, loss, steps=30):
    for _ in range(steps):
        opt.zero_grad()
        loss().backward()
        opt.step()


pair = nn.Parameter(torch.full([2], 1.5))
train(SGD([pair], 2**-10), lambda: pair[0] - pair[1])
print(f"final {pair[0].item():.6f}")
