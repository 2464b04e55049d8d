"""The recomputation updates the running statistics again, and they don't affect the output in training.
"""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)

stem = nn.Linear(6, 6)
net = nn.ModuleList([stem])
optimizer = torch.optim.SGD(net.parameters(), 0.05)


def train(forward):
    for _ in range(3):
        optimizer.zero_grad()
        loss = forward(stem(torch.randn(16, 6))).square().mean()
        loss.backward()
        optimizer.step()


norm = nn.InstanceNorm1d(16, affine=True, track_running_stats=True)
train(lambda h: checkpoint(norm, h[None], use_reentrant=False))
print(f"final {sum(p.norm().item() for p in net.parameters()):.6f}")
