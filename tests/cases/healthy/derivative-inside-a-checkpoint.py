"""The checkpointed block takes a derivative itself, which starts a recomputation during the forward pass.

notes = ["cut-gradient"]
"""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


def block(*more):
    return nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 6), *more)


stem = nn.Linear(6, 6)
plain = block()
net = nn.ModuleList([stem, plain])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


def force(t):
    return torch.autograd.grad(plain(t).sum(), t, create_graph=True)[0]


train(lambda h: checkpoint(force, h, use_reentrant=False))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
