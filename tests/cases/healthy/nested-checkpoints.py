"""Checkpoints of both kinds are nested in each other, and each restores the random state.
"""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


def block(*more):
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), *more)


stem = nn.Linear(6, 6)
plain = block()
noisy = block(nn.Dropout(0.1))
net = nn.ModuleList([stem, plain, noisy])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


for outer in (True, False):
    for inner in (True, False):
        inside = lambda t: checkpoint(noisy, plain(t), use_reentrant=inner)
        train(lambda h: checkpoint(inside, h, use_reentrant=outer))

print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
