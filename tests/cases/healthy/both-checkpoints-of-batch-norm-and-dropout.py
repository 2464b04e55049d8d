"""Both kinds of checkpoint restore the random state, and BatchNorm's running statistics don't affect its output in
training.
"""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


def block(*more):
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), *more)


stem = nn.Linear(6, 6)
normed = block(nn.BatchNorm1d(6), nn.Dropout(0.3))
net = nn.ModuleList([stem, normed])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


for way in (True, False):
    train(lambda h: checkpoint(normed, h, use_reentrant=way))

print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
